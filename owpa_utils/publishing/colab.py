"""A chapter for Colab, whose Python is older than ours and whose packages must stay as they are."""

from pathlib import Path

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from owpa_utils.chapter.parameters import defaults

_INTRODUCTION = """\
# Run the chapter `{chapter}`

Set `seed` in the last cell, then choose **Runtime → Run all**. The first cell downloads several \
gigabytes into a Python 3.15 environment of its own, and leaves Colab's packages alone. For \
another seed, run only the last cell again."""

# These cells run on Colab's Python, so they use nothing newer than 3.10.
_INSTALL = """\
import html
import os
import subprocess
import sys
from ctypes.util import find_library
from pathlib import Path

from IPython.display import HTML

HOME = Path("owpa-environment").absolute()
PACKAGE = "owpa-book @ git+https://github.com/{repository}"


def call(*command):
    # Colab points these at its own Python and packages.
    theirs = ("PYTHON", "UV_", "MPLBACKEND")
    env = {{name: value for name, value in os.environ.items() if not name.startswith(theirs)}}
    with subprocess.Popen(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            for line in process.stdout:
                print(line, end="")
        except KeyboardInterrupt:
            process.terminate()
            raise
    if process.returncode:
        raise RuntimeError(f"{{Path(command[0]).name}} failed: see its message above")


if not (find_library("EGL_mesa") and find_library("OpenGL")):
    call("apt-get", "update", "-qq")
    call("apt-get", "install", "-y", "-qq", "libegl1", "libopengl0", "libgl1-mesa-dri")
call(sys.executable, "-m", "pip", "install", "-q", "--upgrade", "--target", HOME / "uv", "uv")
uv, venv = HOME / "uv/bin/uv", HOME / "venv"
call(uv, "venv", "-q", "--allow-existing", "--python", "3.15", venv)
call(uv, "pip", "install", "-q", "--compile-bytecode", "--python", venv, PACKAGE)"""

_RUN = """\
seed = "{seed}"  # @param {{type:"string"}}

call(venv / "bin/owpa", "run", "{chapter}", "--seed", str(seed))
# In a frame, or the page's styles would apply to this notebook.
page = html.escape(Path("runs/{chapter}.html").read_text(encoding="utf-8"))
HTML(f'<div><iframe srcdoc="{{page}}" style="width:100%;height:900px;border:0"></iframe></div>')"""


def colab_copy(chapter_path: Path, repository: str) -> NotebookNode:
    """A notebook that installs the package from GitHub's "OWNER/NAME", and runs this chapter."""
    fields = {
        "chapter": chapter_path.stem.partition("_")[2],
        "seed": defaults(chapter_path)["seed"],
        "repository": repository,
    }
    # Fixed ids, so that building the site twice gives the same file.
    return new_notebook(
        cells=[
            new_markdown_cell(_INTRODUCTION.format_map(fields), id="introduction"),
            new_code_cell(_INSTALL.format_map(fields), id="install"),
            new_code_cell(_RUN.format_map(fields), id="run"),
        ],
        metadata={"kernelspec": {"name": "python3", "display_name": "Python 3"}},
    )
