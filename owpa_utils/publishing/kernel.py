"""The kernel that chapters run in: this interpreter, whichever kernel a notebook names."""

import gc
import os
import runpy
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

lazy import zmq
lazy from jupyter_client import BlockingKernelClient

from owpa_utils.errors import OwpaError

# By default glibc hands a network's buffers back after each layer, and faults them in again.
_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**27)}


@contextmanager
def started(environment: dict[str, str]) -> Iterator[tuple[Any, subprocess.Popen[bytes]]]:
    """A client and its kernel's process, which ends with the block, as do its workers."""
    with tempfile.TemporaryDirectory(prefix="owpa-kernel-") as scratch:
        process = subprocess.Popen(
            # joblib's tracker tidies up after the workers, and need not warn that it does.
            [
                sys.executable,
                "-Wignore:resource_tracker",
                "-m",
                __name__,
                str(os.getpid()),
                scratch,
            ],
            # A `random.py` in the current folder must not stand in for the standard library's.
            env=_MALLOC | os.environ | environment | {"PYTHONSAFEPATH": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            with zmq.Context() as context:
                context.setsockopt(zmq.RCVHWM, 0)  # drop no output, however late it is read
                client = BlockingKernelClient(context=context)
                # The kernel binds free ports and then names them, so no other can take them.
                while not client.iopub_port:
                    if process.poll() is not None:
                        raise OwpaError("the kernel did not start: see the messages above")
                    time.sleep(0.01)
                    with suppress(FileNotFoundError, ValueError):
                        client.load_connection_file(f"{scratch}/kernel.json")
                try:
                    yield client, process
                finally:
                    client.shell_channel.close()
                    client.iopub_channel.close()
        finally:
            # Quicker than a shutdown request. Not SIGKILL, which would end that tracker too.
            with suppress(ProcessLookupError, PermissionError):  # macOS's, if none is left
                os.killpg(process.pid, signal.SIGTERM)
            process.kill()
            process.wait()


def _end_with(parent: int, scratch: Path) -> None:
    """ipykernel's own watch misses a parent that is killed early, and leaves workers running."""
    while os.getppid() == parent:
        time.sleep(0.2)
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGTERM)
    os._exit(1)


if __name__ == "__main__":
    parent, folder = int(sys.argv[1]), Path(sys.argv[2])
    threading.Thread(target=_end_with, args=(parent, folder), daemon=True).start()
    # Start-up is mostly imports, which make no garbage; and nobody can attach a debugger.
    gc.set_threshold(200_000)
    sys.modules["debugpy"] = None  # type: ignore[assignment]
    sys.argv[1:] = [
        f"--f={folder}/kernel.json",
        f"--ipython-dir={folder}",
        "--HistoryManager.enabled=False",
        "--log-level=CRITICAL",
    ]
    runpy.run_module("ipykernel_launcher", run_name="__main__")
