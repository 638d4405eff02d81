"""Every notebook, executed for real on a small budget, in kitchens that have no stored results."""

import ast
import json
import re
from pathlib import Path

import nbformat
import pytest
from conftest import TINY_WRITER

from owpa_utils.chapter.parameters import defaults
from owpa_utils.cli import main
from owpa_utils.locations import ROOT
from owpa_utils.publishing.chapters import chapters

SMALL = {
    "primer": ("", "prediction_error"),
    "scene": ("", "start_to_goal"),
    "kitchens": ("sliders true", "direct_first_half_change floor"),
    "ranking": ("candidates 8", "spearman_image spearman_side spearman_wrist"),
    "goals": (
        f"samples 1 harder 1 instruction <b>$mug$ writer local:{TINY_WRITER}",
        "goal_correct guardrail_correct plan_correct",
    ),
    "monitor": (
        "candidates 4 episodes 2",
        "detection_rate false_alarm_rate detection_rate_paper_rule false_alarm_rate_paper_rule",
    ),
    "probe": ("seed 3,6 reaches 4 candidates 8", "hand_error_mm_seen hand_error_mm_unseen"),
    "readout": (
        "candidates 8",
        "hand_error_mm contact_balanced_accuracy spearman spearman_guardrail top5",
    ),
    "planning": (
        "steps 2",
        "success_rate_no_box success_rate_with_plan success_rate_image success_rate_image_guarded "
        "success_rate_image_read contact_rate predictor_steps",
    ),
}


def run_small(name, out, **changes):
    words = SMALL[name][0].split()
    parameters = {"seed": "3"} | dict(zip(words[::2], words[1::2], strict=True))
    parameters |= {key: str(changes[key]) for key in changes.keys() & defaults(chapters()[name])}
    options = [word for pair in parameters.items() for word in ("-p", *pair)]
    assert main(["run", name, "--out", str(out), *options]) == 0
    numbers = json.loads((out / f"{name}.json").read_text())
    assert all(isinstance(numbers[key], int | float) for key in SMALL[name][1].split()), numbers
    return numbers


@pytest.fixture(autouse=True)
def one_worker(monkeypatch):
    monkeypatch.setenv("OWPA_WORKERS", "1")  # the other core runs other tests


@pytest.mark.parametrize("name", chapters())
def test_a_chapter_runs_on_a_new_seed(name, tmp_path):
    run_small(name, tmp_path)
    assert "<figure" in (tmp_path / f"{name}.html").read_text(encoding="utf-8")
    assert {".csv", ".pdf"} <= {path.suffix for path in (tmp_path / name).iterdir()}


@pytest.mark.xdist_group("foreign")  # they share the probe that is fitted to it
@pytest.mark.parametrize("name", [n for n, p in chapters().items() if "predictor" in defaults(p)])
def test_a_chapter_runs_on_a_model_unlike_ours(name, tmp_path, monkeypatch):
    monkeypatch.chdir(Path(__file__).parent)
    changes = {"predictor": "foreign_model:factory", "budget": "tiny", "sliders": False}
    assert run_small(name, tmp_path, **changes)["parameters"]["predictor"] == changes["predictor"]


def test_a_model_that_breaks_the_contract_stops_the_chapter(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    Path("lazy_model.py").write_text(
        "import torch\nclass Still:\n    frame_size, reads_robot_state = (8, 8), False\n"
        "    def encode(self, frames): return torch.tensor(frames).float()\n"
        "    def imagine(self, context, actions, wanted):\n"
        "        yield wanted.select(context.features[-1].expand(*actions.shape[:2], 2, 8, 8, 3))\n"
    )
    assert main(["run", "ranking", "-p", "predictor", "lazy_model:Still"]) == 1
    assert "not true: actions matter" in capfd.readouterr().err


@pytest.mark.parametrize("path", chapters().values(), ids=chapters())
def test_a_chapter_has_the_books_shape_and_shows_its_method(path):
    cells = nbformat.read(path, 4).cells
    prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    shape = r"Question\..*Running time\..*## Method.*## Result.*## Limits"
    shape += r".*Predict\..*Implement\..*Explain\."
    assert re.search(shape, prose, re.DOTALL)
    assert sum("solution" in cell.metadata.get("tags", ()) for cell in cells) == 3
    code = [cell for cell in cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in code)
    tree = ast.parse("\n".join(cell.source for cell in code))  # a magic would not parse
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    modules = {getattr(node, "module", None) or node.names[0].name for node in imports}
    assert {m for m in modules if "owpa" in m} == {"owpa_utils.api", "owpa_utils.chapter"}
    visible = [cell.source for cell in code if not cell.metadata.get("tags")]
    assert any("@stored" in source for source in visible)
    assert len("".join(visible)) > 0.3 * sum(len(cell.source) for cell in code)


def test_the_manuals_python_examples_do_what_they_say(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, names = (ROOT / "book" / "python.md").read_text(encoding="utf-8"), {}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, names)
    assert names["episode"].reward > 0.9
    highest = names["kitchen"].state(names["low"].poses).hand[:, 2].max()
    assert names["low"].slacks[names["ceiling"]] == pytest.approx(1.5 - highest)
    assert Path("episode.mp4").read_bytes()[4:8] == b"ftyp"
    assert names["risen"].steps["z"].iloc[-1] == pytest.approx(1.2, abs=0.04)
    assert names["shot"].predictor_steps == 3 * (64 * 3 + 1)
    assert len(names["lost"].steps) == 2
    assert names["info"]["seed"] == 7
