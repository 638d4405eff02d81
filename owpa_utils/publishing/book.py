"""Executes the chapters and builds the site. A failed build leaves the last one in place."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import nbformat
import yaml
from filelock import FileLock

from owpa_utils.chapter.parameters import defaults
from owpa_utils.errors import OwpaError
from owpa_utils.locations import DATA, ROOT
from owpa_utils.publishing.chapters import chapters
from owpa_utils.publishing.running import execute
from owpa_utils.publishing.substitutions import substitutions


def build_book(
    out: Path, parameters: dict[str, Any], publish: bool = False, root: Path = ROOT
) -> Path:
    """Builds `out/html`. Each parameter goes to the chapters that take it.

    `publish` makes the units that the book used the published ones, in `data/units`.
    """
    config = yaml.safe_load((root / "_config.yml").read_bytes())
    repository = _repository(config)
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out, prefix=".draft") as draft:
        source = Path(draft, "source").resolve()
        shutil.copytree(root / "book", source / "book")
        shutil.copy(root / "_toc.yml", source)
        (source / "notebooks").mkdir()
        records = {}
        for name, notebook in chapters(root / "notebooks").items():
            print(f"running {name}", file=sys.stderr, flush=True)
            known = defaults(notebook)
            wanted = {
                key: value for key, value in {"full": True, **parameters}.items() if key in known
            }
            executed, records[name] = execute(notebook, wanted)
            _for_the_site(executed, notebook.name, repository)
            nbformat.write(executed, source / "notebooks" / notebook.name)

        config["parse"]["myst_substitutions"] = substitutions(records)
        (source / "_config.yml").write_text(yaml.safe_dump(config), encoding="utf-8")
        site = _sphinx(source)
        if repository:
            _write_colab_copies(root, site / "colab", repository)
        (site / ".nojekyll").touch()
        with FileLock(out / ".lock"):
            if (out / "html").exists():
                (out / "html").rename(Path(draft, "previous"))
            site.rename(out / "html")
    if publish:
        _publish([Path(path) for record in records.values() for path in record["units"]])
    return out / "html" / "index.html"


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
        if "injected-parameters" in cell.metadata.tags:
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


def _write_colab_copies(root: Path, folder: Path, repository: str) -> None:
    """Colab opens notebooks from GitHub, so these go to the site's branch with it."""
    folder.mkdir()
    install = f'%pip install -q "owpa-book @ git+https://github.com/{repository}"'
    for path in chapters(root / "notebooks").values():
        notebook = nbformat.read(path, 4)
        notebook.cells.insert(1, nbformat.v4.new_code_cell(install))
        nbformat.write(notebook, folder / path.name)


def _sphinx(source: Path) -> Path:
    command = [sys.executable, "-c", "from jupyter_book.cli.main import main; main()"]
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
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
    for stale in set(published.glob("*/*.zip")) - wanted.keys():
        stale.unlink()
