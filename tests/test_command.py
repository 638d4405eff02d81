import json
import os
import subprocess
import sys

import nbformat
import papermill
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from owpa_utils.bench.chapters import time_chapter
from owpa_utils.chapter.parameters import typed
from owpa_utils.cli import main
from owpa_utils.errors import OwpaError
from owpa_utils.publishing.chapters import chapters, find_chapter
from owpa_utils.publishing.executing import KERNELSPEC

PARAMETERS = 'seed = 0\nkitchens = "builtin"\ncode = "pass"\nfresh = False\nscheduler = ""'
BODY = """
from owpa_utils.chapter import Run, show
run = Run(globals())
exec(code)
run.report(first=run.seeds[0], unknown=float("nan"))
"""


@pytest.fixture
def small_chapter(tmp_path):
    cells = [
        new_code_cell(PARAMETERS, metadata={"tags": ["parameters"]}),
        new_code_cell(BODY),
        new_code_cell("run.finish()"),
    ]
    path = tmp_path / "01_small.ipynb"
    nbformat.write(new_notebook(cells=cells, metadata={"kernelspec": KERNELSPEC}), path)
    return str(path)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run sceen", "unknown chapter 'sceen'"),
        ("run scene -p sead 4", "did you mean seed"),
        ("run scene --seed four", "bad seed 'four'"),
        ("run scene --seed 1 -p seed 2", "given twice"),
        ("run scene --seed 4 --seed 5", "write 4,5"),
        ("run scene -p seed 4 -p seed 5", "given twice"),
        ("train --out a --out b", "--out is given twice"),
        ("book --notebooks nowhere", "no copy of a chapter"),
        ("bench --json .", "is a folder"),
        ("run ranking -p candidates 0", "from 4 to 10000"),
        ("run planning -p full maybe", "true or false"),
        ("book -p nonsense 1", "unknown parameter"),
        ("frobnicate", "invalid choice"),
        ("train --kitchens somewhere", "both --kitchens DIR and --seed"),
        ("collect --task juggle", "unknown task 'juggle'"),
        ("collect --size 101 100", "even height"),
        ("run ranking -p predictor nowhere:factory", "no module nowhere"),
        ("run probe --seed 3", "2 or more seeds"),
        ("run goals -p writer claude", "ANTHROPIC_API_KEY"),
        ("run scene -p kitchens nowhere", "owpa export-robocasa"),
        ("run scene -p encoder ./nowhere", "cannot get the model"),
        ("run ranking -p encoder facebook/vjepa2-vitl-fpc64-256", "owpa train --encoder"),
    ],
)
def test_bad_input_gives_one_line_and_no_result(arguments, cause, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    assert main(arguments.split()) == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert cause in line
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize("value", ["true", "True", " YES ", 1, True])
def test_ways_of_typing_true(value):
    assert typed("full", value, False) is True


def test_help_imports_nothing_heavy():
    code = "import sys, owpa_utils.cli; print({'torch', 'mujoco', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_chapters_are_found_by_number():
    assert find_chapter("3") == find_chapter("03") == chapters()["ranking"]


def test_text_stays_text_and_the_numbers_say_what_made_them(small_chapter, tmp_path):
    text = "show.verbatim('<' + 'script>alert(1)'); show.table({'a': ['<' + 'b id=x>']}, 'c')"
    options = ["--seed", "41", "--out", str(tmp_path), "-p", "code", text]
    assert main(["run", small_chapter, *options]) == 0
    numbers = json.loads((tmp_path / "small.json").read_text())
    assert (numbers["first"], numbers["unknown"]) == (41, None)
    assert numbers["parameters"]["kitchens"] == "builtin"
    page = (tmp_path / "small.html").read_text()
    assert "Run with seed = 41," in page
    assert "&lt;script&gt;alert(1)" in page
    assert "<b id=" not in page


def test_tables_are_written_as_csv_and_figures_as_pdf(small_chapter, tmp_path):
    code = (
        "import matplotlib.pyplot as plt; show.figure(plt.figure(), 'An empty chart.', '');"
        "show.table({'said': ['=1+1', '−3%'], 'mm': [0.123456, -2]}, 'What was said')"
    )
    assert main(["run", small_chapter, "--out", str(tmp_path), "-p", "code", code]) == 0
    figure, table = sorted((tmp_path / "small").iterdir())
    assert (figure.name, table.name) == (
        "figure-01-an-empty-chart.pdf",
        "table-01-what-was-said.csv",
    )
    assert figure.read_bytes().startswith(b"%PDF")
    assert table.read_text("utf-8").split() == ["said,mm", "'=1+1,0.123456", "−3%,-2.0"]


def test_papermill_alone_uses_our_kernel_and_refuses_a_misspelt_parameter(
    small_chapter, tmp_path, monkeypatch
):
    foreign = tmp_path / "kernels/python3"
    foreign.mkdir(parents=True)
    spec = {"argv": ["false"], "display_name": "Another environment", "language": "python"}
    (foreign / "kernel.json").write_text(json.dumps(spec))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path), prepend=os.pathsep)
    with pytest.raises(papermill.PapermillExecutionError, match="did you mean seed"):
        papermill.execute_notebook(small_chapter, None, {"sead": 4}, progress_bar=False)


def test_every_chapter_names_our_kernel():
    for path in chapters().values():
        assert json.loads(path.read_bytes())["metadata"]["kernelspec"] == KERNELSPEC, path


def test_student_copies_have_no_solutions_and_never_overwrite(tmp_path):
    assert main(["notebooks", "--student", "--out", str(tmp_path)]) == 0
    for source in chapters().values():
        full, student = (nbformat.read(path, 4).cells for path in (source, tmp_path / source.name))
        for mine, theirs in zip(full, student, strict=True):
            assert (mine.source != theirs.source) == ("solution" in mine.metadata.get("tags", ()))
        assert sum("NotImplementedError" in cell.source for cell in student) == 1
    edited = tmp_path / "03_ranking.ipynb"
    edited.write_text("my work")
    assert main(["notebooks", "--out", str(tmp_path)]) == 1
    assert edited.read_text() == "my work"


def test_doctor_passes_and_says_how_to_get_what_is_absent(capsys):
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert "keeps the contract" in report
    assert "ANTHROPIC_API_KEY" in report


def test_a_chapter_is_timed_with_all_its_processes_and_a_failure_is_not_a_time():
    run = time_chapter("scene", "papermill", range(1))
    assert run["gigabytes"] > 0.3  # papermill alone, without its kernel, takes a third of this
    with pytest.raises(OwpaError, match="2 or more seeds"):
        time_chapter("probe", "command", range(1))
