"""Executes one chapter, and writes its notebook, page and numbers whole or not at all."""

import json
import logging
import sys
import tempfile
from pathlib import Path
from typing import Any

from filelock import FileLock

from owpa_utils.chapter.parameters import checked, defaults
from owpa_utils.errors import OwpaError
from owpa_utils.files import replacing

RESULTS = "owpa_results"  # the output metadata under which a chapter leaves its numbers


def execute(notebook: Path, parameters: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The executed notebook, and what it recorded: `numbers`, `claims` and `units`."""
    parameters = checked(parameters, defaults(notebook))
    import nbformat
    import papermill
    from nbclient.exceptions import DeadKernelError

    logging.getLogger("papermill").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            executed = papermill.execute_notebook(
                notebook,
                None,
                parameters,
                kernel_manager_class="owpa_utils.publishing.kernel.OwnKernel",
                progress_bar=False,
                stderr_file=sys.stderr,
                extra_arguments=[f"--ipython-dir={scratch}", "--log-level=CRITICAL"],
            )
        except papermill.PapermillExecutionError as error:
            where = (
                ""
                if error.ename.endswith(("OwpaError", "RefusedError"))
                else f"{notebook.name}, cell {error.exec_count}: {error.ename}: "
            )
            raise OwpaError(where + " ".join(error.evalue.split())) from error
        except DeadKernelError as error:
            raise OwpaError(
                f"{notebook.name}: the kernel died, perhaps for lack of memory"
            ) from error

    code = [cell for cell in executed.cells if cell.cell_type == "code"]
    records = [
        out.metadata.pop(RESULTS)
        for cell in code
        for out in cell.outputs
        if RESULTS in out.get("metadata", {})
    ]
    # papermill reports success when a cell calls sys.exit(), and skips the rest.
    if not records or any(cell.source.strip() and cell.execution_count is None for cell in code):
        raise OwpaError(f"{notebook.name} stopped before its end, where it must call run.finish()")
    for cell in executed.cells:
        cell.metadata = nbformat.from_dict({"tags": cell.metadata.get("tags", [])})  # no timestamps
        if cell.cell_type == "code":  # nor progress bars
            cell.outputs = [out for out in cell.outputs if out.get("name") != "stderr"]
    del executed.metadata["papermill"]
    return executed, json.loads(json.dumps(records[-1]))  # plain dicts, not nbformat's


def run_chapter(notebook: Path, parameters: dict[str, Any], out: Path) -> dict[str, Any]:
    """Writes `out/NAME.ipynb`, `.html` and `.json`, and returns the numbers."""
    checked(parameters, defaults(notebook))
    name = notebook.stem.lstrip("0123456789_") or notebook.stem
    if (out / f"{name}.ipynb").resolve() == notebook.resolve():
        raise OwpaError(f"the results would overwrite {notebook}: choose another --out")
    out.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=out).close()  # fail now, not after the work, if it is read-only
    executed, record = execute(notebook, parameters)
    import nbformat

    files = {
        "ipynb": nbformat.writes(executed),
        "html": _page(executed, name),
        "json": json.dumps(record["numbers"], indent=2),
    }
    # The lock keeps two runs from each leaving a part of the three files.
    with FileLock(out / ".lock"):
        for suffix, text in files.items():
            with replacing(out / f"{name}.{suffix}") as scratch:
                scratch.write_text(text, encoding="utf-8")
    return record["numbers"]


def _page(executed: Any, title: str) -> str:
    from nbconvert import HTMLExporter
    from nbconvert.preprocessors import TagRemovePreprocessor

    exporter = HTMLExporter(exclude_input_prompt=True, exclude_output_prompt=True)
    hidden = TagRemovePreprocessor(
        remove_input_tags={"remove-input", "hide-input"}, remove_cell_tags={"remove-cell"}
    )
    exporter.register_preprocessor(hidden, enabled=True)
    return str(exporter.from_notebook_node(executed, {"metadata": {"name": title}})[0])
