"""The published units against the code as it is now. A failure here means that they are stale."""

from pathlib import Path

import numpy as np
import pytest
from nbformat.v4 import new_code_cell

from owpa_utils.api import load_monitor
from owpa_utils.chapter.parameters import defaults
from owpa_utils.chapter.store import PUBLISHED
from owpa_utils.chapter.units import read_result
from owpa_utils.locations import DATA
from owpa_utils.publishing.chapters import chapters
from owpa_utils.publishing.executing import execute, parameterised

# What is known of the functions that only a notebook holds.
KNOWN = {
    "monitor": """
commands, still = np.tile([0, 0, 0.02], (5, 1)), np.zeros((6, 3))
sideways = np.linspace([0, 0, 0], [0.1, 0, 0], 6)
assert paper_rule(commands, still) == (True, True)
assert paper_rule(commands, sideways) == (True, False), "it sees size, but not direction"
assert paper_rule(commands / 3, still) == (False, False), "short commands are not judged"
assert len(search_for(Kitchen(229), "guard", 2)) == 2, "its first trap cannot be reached"
""",
    "planning": """
assert len(won) == 50
assert run.numbers["success_rate_no_box"] >= 0.95
""",
}


@pytest.mark.parametrize("name", chapters())
def test_recomputing_a_sample_gives_the_published_values(name, monkeypatch, tmp_path):
    monkeypatch.chdir(Path(__file__).parent)
    monkeypatch.setenv("OWPA_HOME", str(tmp_path))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    path = chapters()[name]
    notebook = parameterised(path, {"full": True} if "full" in defaults(path) else {})
    check = f"{KNOWN.get(name, '')}\nrun.numbers = sampling.differences()"
    notebook["cells"].insert(0, new_code_cell("import sampling; sampling.watch()"))
    notebook["cells"].insert(-1, new_code_cell(check))
    _, record = execute(path, notebook)
    assert record["numbers"]["failed"] == {}
    used = {Path(unit).parent.name for unit in record["units"] if str(PUBLISHED) in unit}
    assert used
    assert used <= set(record["numbers"]["checked"])


def test_the_shipped_monitor_is_the_one_that_its_chapter_calibrates():
    (path,) = (PUBLISHED / "calibrate").iterdir()
    fitted, monitor = read_result(path), load_monitor()
    assert np.array_equal(fitted["balls"], monitor.envelope.balls)
    assert np.array_equal(fitted["limits"], monitor.limits)


def test_data_stays_small_and_holds_no_pickle():
    files = [path for path in DATA.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 45e6
    assert {path.suffix for path in files} == {".json", ".safetensors", ".zip"}
