"""What the commands write, and what they must never lose. The chapters here are tiny stand-ins."""

import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import psutil
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from owpa_utils import api, cli
from owpa_utils.chapter.parameters import RESULTS
from owpa_utils.cli import main
from owpa_utils.errors import OwpaError
from owpa_utils.files import delivering
from owpa_utils.locations import ROOT
from owpa_utils.publishing import book
from owpa_utils.publishing.reference import reference

OWPA = [sys.executable, "-P", "-m", "owpa_utils.cli"]
FINISH = f"""
import os, pathlib
if os.environ["OWPA_FILES"]:
    pathlib.Path(os.environ["OWPA_FILES"], f"{{seed}}.csv").touch()
record = dict(numbers=numbers, claims={{}}, units=[], versions={{}}, seed_groups={{}})
record["parameters"] = dict(seed=int(seed), fresh=fresh)
display("done", metadata={{"{RESULTS}": record}})
"""
SLEEP = """
import os, pathlib, subprocess, time
worker = subprocess.Popen(["sleep", "60"])
pathlib.Path("part").write_text(f"{os.getpid()} {worker.pid}")
os.rename("part", "pids")
time.sleep(60)
"""


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])


def write(path, text=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")


def chapter(path="01_tiny.ipynb", code=""):
    first = new_code_cell("seed = 0\nfresh = False", metadata={"tags": ["parameters"]})
    cells = [first, *map(new_code_cell, ["numbers = {}", code, FINISH])]
    kernel = {"name": "conda-env-lab-py", "display_name": "lab", "language": "python"}
    write(path, nbformat.writes(new_notebook(cells=cells, metadata={"kernelspec": kernel})))
    return str(path)


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text("utf-8") for path in files}


def result(path="runs/tiny.json"):
    return json.loads(Path(path).read_bytes())


def test_a_rerun_keeps_the_parameters_and_all_that_stood_there():
    write("runs/tiny.ipynb", "my work")
    write("runs/tiny/notes.txt", "my notes")
    assert main(["run", chapter(), "--seed", "4"]) == 0
    assert result().keys() == {"parameters", "versions", "seed_groups"}
    assert main(["run", "runs/tiny.ipynb", "--fresh"]) == 0
    assert result()["parameters"] == {"seed": 4, "fresh": True}
    assert main(["run", "runs/tiny.ipynb", "--seed", "5"]) == 0
    assert contents("runs/tiny") == {"5.csv": ""}
    mine, first, _ = sorted(Path("runs/earlier").iterdir())
    assert contents(mine) == {"tiny.ipynb": "my work", "tiny/notes.txt": "my notes"}
    assert result(first / "tiny.json")["parameters"] == {"seed": 4, "fresh": False}
    written = nbformat.read("runs/tiny.ipynb", 4)
    nbformat.validate(written)
    assert written.cells[1].source == "# Parameters\nseed = 5\nfresh = True\n"


@pytest.mark.parametrize("code", ["1 / 0", "raise SystemExit", "import os; os._exit(1)", "%typo"])
def test_a_failed_run_leaves_the_earlier_results(code):
    write("runs/tiny.json", "earlier")
    assert main(["run", chapter(code=code)]) == 1
    assert [(p.name, p.read_text()) for p in Path("runs").iterdir()] == [("tiny.json", "earlier")]


@pytest.mark.parametrize("failing", range(4))
def test_a_delivery_that_fails_midway_is_undone(failing, monkeypatch):
    rename, calls = Path.rename, iter(range(99))

    def flaky(source, target):
        if next(calls) == failing:
            raise OSError("no space left")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", flaky)
    for name in "ab":
        write(f"out/{name}", "old")
    with pytest.raises(OSError, match="no space"), delivering(Path("out")) as draft:
        for name in "ab":
            write(draft / name, "new")
    assert contents("out") == {"a": "old", "b": "old"}


def test_a_users_notebook_finds_their_modules_and_files_however_it_was_saved(capfd):
    write("random.py", "raise RuntimeError('not the standard library')")
    write("mymodel.py", "def factory(): return 2")
    write("{v2}/beside.py", "def helper(): return 1")
    write("input.txt", "3")
    code = """import beside, joblib, mymodel
jobs = [joblib.delayed(function)() for function in (beside.helper, mymodel.factory)]
numbers["found"] = [*joblib.Parallel(2)(jobs), int(open("input.txt").read())]
unclosed = open("output.txt", "w")
unclosed.write("kept")"""
    path = Path(chapter("{v2}/01_tiny.ipynb", code))
    write(path, "\ufeff" + path.read_text().replace("\\n", "\\r\\n").replace("\n", "\r\n"))
    assert main(["run", str(path), "--out", "{v2}"]) == 0
    assert result("{v2}/tiny.json")["found"] == [1, 2, 3]
    assert Path("output.txt").read_text() == "kept"
    assert "Warning" not in capfd.readouterr().err


def test_two_runs_at_once_leave_one_runs_files():
    path = chapter()
    runs = [subprocess.Popen([*OWPA, "run", path, "--seed", seed]) for seed in ("41", "42")]
    assert [run.wait() for run in runs] == [0, 0]
    for folder in (Path("runs"), *Path("runs/earlier").iterdir()):
        seed = result(folder / "tiny.json")["parameters"]["seed"]
        assert contents(folder / "tiny") == {f"{seed}.csv": ""}
        assert f"seed = {seed}" in (folder / "tiny.ipynb").read_text()


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGKILL])
def test_killing_a_run_leaves_no_process_and_no_draft(number):
    run = subprocess.Popen(
        [*OWPA, "run", chapter(code=SLEEP)],
        # The tests may run under `nohup` or in the background, where these are ignored.
        preexec_fn=lambda: [signal.signal(n, signal.SIG_DFL) for n in (1, 2)],
    )
    wait_until(Path("pids").exists)
    family = [psutil.Process(int(pid)) for pid in Path("pids").read_text().split()]
    with delivering(Path("runs")):
        assert len(list(Path("runs").iterdir())) == 2, "a live command's draft must stay"
    run.send_signal(number)
    assert run.wait(30) != 0
    wait_until(lambda: all(map(ended, family)))
    if number == signal.SIGKILL:
        with delivering(Path("runs")):
            pass
    assert list(Path("runs").iterdir()) == []


def test_an_interrupted_export_keeps_finished_seeds_and_earlier_ones(monkeypatch):
    def export(_python, seeds, out):
        write(out / f"{seeds[0]}.zip", "new")
        if seeds == [2]:
            raise KeyboardInterrupt
        return {seeds[0]: "no room" if seeds == [1] else None}

    monkeypatch.setitem(vars(cli), "export", export)
    monkeypatch.setitem(vars(cli), "load_kitchen", lambda *_: None)
    for seed in range(3):
        write(f"kitchens/{seed}.zip", "old")
    assert main(["export-robocasa", "--python", "python", "--seed", "0-2"]) == 130
    assert [Path(f"kitchens/{seed}.zip").read_text() for seed in range(3)] == ["new", "old", "old"]
    assert list(contents("kitchens/earlier").values()) == ["old"]


@pytest.fixture
def build(monkeypatch):
    """Builds a book of no chapters into `out`, with a stand-in for Sphinx."""
    pages = {"index.html": "new", "_static/owpa.css": ""}

    def sphinx(source):
        for name, text in pages.items():
            write(source / "site" / name, text)
        return source / "site"

    monkeypatch.setattr(book, "_sphinx", sphinx)
    monkeypatch.setattr(book, "substitutions", lambda records: {})
    write("root/book/intro.md")
    write("root/_toc.yml")
    shutil.copy(ROOT / "_config.yml", "root")

    def run(**options):
        book.build_book(Path("out"), {}, root=Path("root"), **options)

    run.pages = pages
    return run


def test_a_folder_that_is_not_our_site_is_refused(build):
    write("out/html/index.html", "mine")
    with pytest.raises(OwpaError, match="not a site that owpa built"):
        build()
    assert contents("out") == {"html/index.html": "mine"}


def test_a_new_site_keeps_the_users_additions_and_drops_stale_pages(build):
    first_release = ("index.html", ".nojekyll", "_static/owpa.css", "_images/stale.png")
    for name in (*first_release, "CNAME", "slides/1.pdf"):
        write(f"out/html/{name}", "old")
    build.pages["dropped.html"] = ""
    build()
    write("out/html/_static/mine.css")
    del build.pages["dropped.html"]
    build()
    site = contents("out/html")
    assert site.keys() - {".nojekyll", book.MANIFEST, *build.pages} == {
        "CNAME",
        "slides/1.pdf",
        "_static/mine.css",
    }
    assert site["index.html"] == "new"
    assert len(contents(min(Path("out/earlier").iterdir()))) == 6


def test_the_book_builds_the_users_copies_but_does_not_publish_them(build, capsys):
    chapter("root/notebooks/01_tiny.ipynb", "1 / 0")
    copy = Path(chapter("notebooks/01_tiny.ipynb"))
    build(copies=copy.parent)
    assert f"running {copy.absolute()}" in capsys.readouterr().err
    with pytest.raises(OwpaError, match="not the copies"):
        build(copies=copy.parent, publish=True)


def test_a_smaller_book_cannot_replace_the_published_units():
    with pytest.raises(OwpaError, match="--publish takes no parameters"):
        book.build_book(Path("out"), {"full": False}, publish=True)


def test_a_failed_chapter_ends_the_one_beside_it(build, monkeypatch):
    monkeypatch.delenv("OWPA_WORKERS", raising=False)
    chapter("root/notebooks/01_slow.ipynb", "import time; time.sleep(60)")
    chapter("root/notebooks/02_broken.ipynb", "1 / 0")
    start = time.monotonic()
    with pytest.raises(OwpaError, match=r"02_broken\.ipynb, cell 3: ZeroDivisionError"):
        build()
    assert time.monotonic() - start < 30
    assert list(Path("out").iterdir()) == []


def test_the_reference_has_every_public_name_and_nothing_of_this_machine():
    page = reference(api)
    assert all(f"\n## `{name}`\n" in page for name in api.__all__)
    assert "### `WorldModel.encode`" in page
    assert "Base class for protocol" not in page
    assert " at 0x" not in page
    assert str(ROOT) not in page
