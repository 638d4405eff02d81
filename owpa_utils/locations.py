"""Where the book's own files are, and where a user's results go."""

import os
from pathlib import Path

from platformdirs import user_cache_path

_PACKAGE = Path(__file__).parent
# A wheel carries the book inside the package; a checkout has it beside the package.
ROOT = _PACKAGE / "bundle" if (_PACKAGE / "bundle").is_dir() else _PACKAGE.parent
DATA = ROOT / "data"
NOTEBOOKS = ROOT / "notebooks"


def user_folder() -> Path:
    """Holds the measurements and weights that the user's own runs produce."""
    return Path(os.environ.get("OWPA_HOME") or user_cache_path("owpa")).expanduser().resolve()
