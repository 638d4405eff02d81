"""Executes the chapters and builds the site. A failed build leaves the last one in place."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path
from typing import Any

lazy import nbformat
lazy import yaml

from owpa_utils.chapter.parameters import checked, defaults
from owpa_utils.errors import OwpaError
from owpa_utils.files import delivering, replacing
from owpa_utils.locations import DATA, ROOT
from owpa_utils.publishing.chapters import chapters
from owpa_utils.publishing.executing import INJECTED, execute, parameterised
from owpa_utils.publishing.reference import reference
from owpa_utils.publishing.substitutions import substitutions
lazy import owpa_utils.api as api
lazy from owpa_utils.chapter.keys import record_layers
lazy from owpa_utils.publishing.colab import colab_copy

MANIFEST = ".owpa-files"  # in a site, the list of the files that the build wrote


def build_book(
    out: Path,
    parameters: dict[str, Any],
    publish: bool = False,
    copies: Path | None = None,
    root: Path = ROOT,
) -> Path:
    """Builds `out/html`. Each parameter goes to the chapters that take it.

    A notebook in the folder `copies` stands in for the chapter of the same file name.
    `publish` makes the units that the book used the published ones, in `data/units`.
    """
    shipped = chapters(root / "notebooks")
    own = {
        name: copy
        for name, path in shipped.items()
        if copies and (copy := copies / path.name).is_file() and not copy.samefile(path)
    }
    if own and publish:
        raise OwpaError(f"--publish is for the book's own notebooks, not the copies in {copies}")
    if publish and parameters.keys() - {"fresh", "scheduler"}:
        raise OwpaError(
            "--publish takes no parameters: it would drop the units that they leave out"
        )
    paths = shipped | own
    known = {name: defaults(path) for name, path in paths.items()}
    checked(parameters, {key: value for each in known.values() for key, value in each.items()})
    given = {"full": True, **parameters}
    notebooks = {
        name: parameterised(path, {key: given[key] for key in given if key in known[name]})
        for name, path in paths.items()
    }
    config = yaml.safe_load((root / "_config.yml").read_bytes())
    repository = _repository(config)
    site = out / "html"
    ours = all((site / name).is_file() for name in ("index.html", ".nojekyll", "_static/owpa.css"))
    if not ours and site.exists() and (site.is_file() or any(site.iterdir())):
        raise OwpaError(f"{site} is not a site that owpa built: move it, or choose another --out")

    # A chapter that computes fills the cores and the memory with its own workers. So two run at
    # once only in the book as it was published, whose results are all stored.
    alone = parameters or own or publish or os.environ.get("OWPA_WORKERS") == "1"
    with delivering(out) as draft, tempfile.TemporaryDirectory(dir=draft) as folder:
        source = Path(folder).resolve()
        shutil.copytree(root / "book", source / "book")
        shutil.copy(root / "_toc.yml", source)
        (source / "notebooks").mkdir()
        records = {}
        for name, (executed, record) in _execute_all(paths, notebooks, 1 if alone else 2).items():
            records[name] = record
            _for_the_site(executed, paths[name].name, repository)
            nbformat.write(executed, source / "notebooks" / paths[name].name)
        if (page := source / "book/api.md").is_file():
            page.write_bytes(page.read_bytes() + reference(api).encode())
        config["parse"]["myst_substitutions"] = substitutions(records)
        (source / "_config.yml").write_text(yaml.safe_dump(config), encoding="utf-8")
        built = _sphinx(source).rename(draft / "html")
        if repository:  # Colab opens notebooks from GitHub, so these go to the site's branch.
            (built / "colab").mkdir()
            for path in paths.values():
                nbformat.write(colab_copy(path, repository), built / "colab" / path.name)
        (built / ".nojekyll").touch()
        (built / MANIFEST).write_text("\n".join(sorted(_files(built))), encoding="utf-8")
        _keep_additions(site, built)
    if publish:
        _publish([Path(path) for record in records.values() for path in record["units"]])
        record_layers()
    return site / "index.html"


def _execute_all(paths: dict[str, Path], notebooks: dict[str, Any], at_once: int) -> dict[str, Any]:
    stop = threading.Event()

    def one(name: str) -> Any:
        print(f"running {paths[name].absolute()}\n", end="", file=sys.stderr, flush=True)
        return execute(paths[name], notebooks[name], stop=stop)

    pool = ThreadPoolExecutor(at_once)
    try:
        runs = {name: pool.submit(one, name) for name in paths}
        for run in as_completed(runs.values()):
            run.result()  # the first failure ends the others
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
    return {name: run.result() for name, run in runs.items()}


def _files(site: Path) -> set[str]:
    found = (folder / name for folder, _, names in site.walk() for name in names)
    return {path.relative_to(site).as_posix() for path in found}


def _keep_additions(old: Path, new: Path) -> None:
    """Copies what the user added to the last site, such as a CNAME, unless its name is taken."""
    files = _files(old)
    if MANIFEST in files:
        written = set((old / MANIFEST).read_text(encoding="utf-8").splitlines())
    else:  # Version 0.1 kept no list. Its pages have the same names as ours, but not its assets.
        written = {name for name in files if name.startswith(("_images/", "_static/"))}
    for name in files - written:
        with suppress(FileExistsError, NotADirectoryError):
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            if not (new / name).exists():
                shutil.copy2(old / name, new / name, follow_symlinks=False)


def _repository(config: dict[str, Any]) -> str:
    """ "OWNER/NAME" from `repository.url` in `_config.yml`, or "" until that is filled in."""
    url = (config.get("repository", {}).get("url") or "").strip()
    match = re.fullmatch(r"https://github\.com/([\w.-]+/[\w.-]+?)(\.git)?/?", url)
    if url and not match:
        raise OwpaError(
            f"repository.url in _config.yml must be https://github.com/OWNER/NAME: {url!r}"
        )
    return match[1] if match else ""


def _for_the_site(executed: Any, name: str, repository: str) -> None:
    for cell in executed.cells:
        if INJECTED in cell.metadata.tags:
            cell.metadata.tags.append("remove-cell")  # the next cell prints the values used
        if "solution" in cell.metadata.tags and cell.cell_type == "code":
            cell.metadata["mystnb"] = {
                "code_prompt_show": "Show the solution",
                "code_prompt_hide": "Hide the solution",
            }
    if repository:
        address = (
            f"https://colab.research.google.com/github/{repository}/blob/gh-pages/colab/{name}"
        )
        title, _, rest = executed.cells[0].source.partition("\n")
        executed.cells[0].source = f"{title}\n\n[Run this chapter in Colab]({address})\n{rest}"


def _sphinx(source: Path) -> Path:
    command = [sys.executable, "-P", "-c", "from jupyter_book.cli.main import main; main()"]
    options = ["build", str(source), "--warningiserror", "--nitpick", "--keep-going", "-q"]
    done = subprocess.run(
        [*command, *options], capture_output=True, text=True, env=os.environ | {"NO_COLOR": "1"}
    )
    site = source / "_build" / "html"
    if done.returncode or not (site / "index.html").is_file():
        print(done.stderr.replace(f"{source}{os.sep}", ""), file=sys.stderr)
        raise OwpaError("the book did not build cleanly: see the messages above")
    return site


def _publish(used: list[Path]) -> None:
    published = DATA / "units"
    wanted = {published / path.parent.name / path.name: path for path in used}
    for target, path in wanted.items():
        if target != path:
            with replacing(target) as scratch:
                shutil.copyfile(path, scratch)
    for stale in set(published.glob("*/*.zip")) - wanted.keys():
        stale.unlink()
