"""Executes a notebook with parameters, as papermill does, but starts seconds sooner."""

import ast
import json
import queue
import signal
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

lazy import nbformat
lazy from nbclient import NotebookClient
lazy from nbclient.client import CellExecutionComplete

from owpa_utils.chapter.parameters import RESULTS, assignments, checked, defaults
from owpa_utils.errors import OwpaError
from owpa_utils.publishing import kernel

INJECTED = "injected-parameters"
KERNELSPEC = {"name": "owpa", "display_name": "Python 3 (owpa)", "language": "python"}


def parameterised(path: Path, parameters: dict[str, Any]) -> dict[str, Any]:
    """The notebook with a cell of `parameters`, and of those that an earlier run gave it."""
    known = defaults(path)
    notebook, cells = json.loads(path.read_bytes()), []
    earlier: dict[str, Any] = {}
    for cell in notebook["cells"]:
        cell["source"] = "".join(cell["source"]).replace("\r\n", "\n")
        cell["metadata"] = {"tags": cell.get("metadata", {}).get("tags", [])}  # no timestamps
        cell.setdefault("id", uuid.uuid4().hex)
        if cell["cell_type"] == "code":
            cell |= {"outputs": [], "execution_count": None}
        if INJECTED not in cell["metadata"]["tags"]:
            cells.append(cell)
            continue
        try:
            earlier |= {n: ast.literal_eval(v) for n, v in assignments(cell["source"]).items()}
        except (ValueError, SyntaxError) as error:
            raise OwpaError(f"{path}: the cell tagged {INJECTED} needs plain values") from error
    if values := checked(earlier | parameters, known):
        at = next(i for i, cell in enumerate(cells) if "parameters" in cell["metadata"]["tags"])
        source = "# Parameters\n" + "".join(f"{n} = {v!r}\n" for n, v in values.items())
        injected = {"id": INJECTED, "metadata": {"tags": [INJECTED]}, "source": source}
        cells.insert(at + 1, cells[at] | injected)
    metadata = {"kernelspec": KERNELSPEC, "language_info": {"name": "python"}}
    return {"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}


def execute(
    path: Path,
    notebook: dict[str, Any],
    files: Path | None = None,
    meanwhile: Callable[[], object] = lambda: None,
    stop: threading.Event | None = None,
) -> tuple[Any, dict[str, Any]]:
    """Executes the `notebook` from `path`. Returns it with its outputs, and what it recorded.

    Its tables and figures go to `files`. `meanwhile` is called once the kernel is at work.
    """
    environment = {"OWPA_PROGRESS": "stderr", "OWPA_FILES": str(files or "")}
    with kernel.started(environment) as (client, process):

        def messages() -> Iterator[Any]:
            while not (stop and stop.is_set()):
                try:
                    yield client.get_iopub_msg(timeout=0.2)
                except queue.Empty:
                    if process.poll() is not None:
                        break
            hint = ", perhaps for lack of memory" if process.returncode == -signal.SIGKILL else ""
            raise OwpaError(f"{path.name}: the kernel died with status {process.returncode}{hint}")

        next(messages())  # the kernel's welcome: no output can be missed from here on
        # Last, so that they hide no library. Workers are given the kernel's `sys.path`.
        folders = [str(path.absolute().parent), str(Path.cwd())]
        client.execute(f"__import__('sys').path.extend({folders!r})", silent=True)
        # Every cell is sent at once, so that the kernel never waits for the slow imports below.
        requests = {
            client.execute(cell["source"], allow_stdin=False, stop_on_error=not _may_raise(cell)): i
            for i, cell in enumerate(notebook["cells"])
            if cell["cell_type"] == "code" and cell["source"].strip()
        }
        last = client.execute("%reset -sf", silent=True)  # closes files that cells left open
        executed = nbformat.from_dict(notebook)
        recorder = NotebookClient(executed, record_timing=False)
        recorder.kc, recorder.clear_before_next_output = client, False
        meanwhile()
        for message in messages():
            request, content = message["parent_header"].get("msg_id"), message["content"]
            if request == last and content.get("execution_state") == "idle":
                break
            if request not in requests:
                continue
            cell = executed.cells[requests[request]]
            if message["msg_type"] == "error" and not _may_raise(cell):
                ours = content["ename"].endswith(("OwpaError", "RefusedError", "NoGradientError"))
                where = f"{path.name}, cell {cell.execution_count}: {content['ename']}: "
                raise OwpaError(("" if ours else where) + " ".join(content["evalue"].split()))
            if content.get("name") == "stderr":  # progress bars are no part of the result
                print(content["text"], end="", file=sys.stderr, flush=True)
                continue
            with suppress(CellExecutionComplete):
                recorder.process_message(message, cell, requests[request])
    recorder.set_widgets_metadata()
    outputs = (output for cell in executed.cells for output in cell.get("outputs", ()))
    records = [out.metadata.pop(RESULTS) for out in outputs if RESULTS in out.get("metadata", {})]
    # A cell can fail with no error output, as a misspelt magic does. The rest are then skipped.
    if not records or not all(executed.cells[i].execution_count for i in requests.values()):
        raise OwpaError(f"{path.name} stopped before its end, where it must call run.finish()")
    return executed, json.loads(json.dumps(records[-1]))  # plain dicts, not nbformat's


def _may_raise(cell: dict[str, Any]) -> bool:
    return "raises-exception" in cell["metadata"].get("tags", ())
