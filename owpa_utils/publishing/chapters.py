"""Finds the chapters. Light, so that errors come at once."""

from pathlib import Path

from owpa_utils.errors import OwpaError
from owpa_utils.locations import NOTEBOOKS


def chapters(folder: Path = NOTEBOOKS) -> dict[str, Path]:
    return {path.stem.partition("_")[2]: path for path in sorted(folder.glob("[0-9][0-9]_*.ipynb"))}


def find_chapter(name: str) -> Path:
    """A chapter by its name, number or file name, or the path of an edited copy."""
    if name.lower().endswith(".ipynb") and Path(name).expanduser().is_file():
        return Path(name).expanduser()
    for short, path in chapters().items():
        number = path.name[:2]
        if name.strip().lower() in (short, number, str(int(number)), path.stem, path.name):
            return path
    raise OwpaError(f"unknown chapter {name!r}: choose from {', '.join(chapters())}")
