"""Runs independent tasks on this machine's cores or on a Dask cluster."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

lazy import distributed
lazy import joblib
lazy import psutil
lazy import torch
lazy from joblib.externals.loky import process_executor
lazy from threadpoolctl import threadpool_limits

from owpa_utils.errors import OwpaError
lazy from owpa_utils.chapter.kernel import progress
lazy from owpa_utils.latent.device import device, lanes
lazy from owpa_utils.sim.panda import panda_spec

WORKER_BYTES, GPU_BYTES = 1.5e9, 3e9  # the least that a worker needs
_started = 0  # the most local workers used so far
Task = tuple[Any, ...]


def run_all(
    function: Callable[..., Any],
    tasks: Sequence[Task],
    label: str,
    models: Sequence[Any] = (),
    scheduler: str | None = None,
    alone: bool = False,
) -> None:
    """Call `function(*task)` for each task, with a progress bar and a time estimate.

    `alone` runs them in turn in this process, on all its threads. Otherwise each gets one thread,
    even when there is only one worker: the cores are then not oversubscribed, and sums are rounded
    the same way whatever the number of workers.
    """
    global _started
    if alone:
        done: Iterator[Any] = (function(*task) for task in tasks)
    elif scheduler:
        done = _on_cluster(function, tasks, scheduler)
    elif max(len(tasks), _started) == 1 or (workers := local_workers(models)) == 1:
        done = _here(function, tasks)
    else:
        # Workers that have loaded the models are used again, even for one task. A smaller pool
        # would stop some of them, and this process would load the models a further time.
        _started = max(_started, min(workers, len(tasks)))
        options = {"initializer": _die_with, "initargs": (os.getpid(),), "inner_max_num_threads": 1}
        with joblib.parallel_config("loky", **options):
            pool = joblib.Parallel(
                min(workers, _started), return_as="generator_unordered", batch_size=1
            )
        done = pool(joblib.delayed(_on_one_thread)(function, *task) for task in tasks)
    for _ in progress(done, label, len(tasks)):
        pass


def local_workers(models: Sequence[Any] = ()) -> int:
    """`OWPA_WORKERS` if set; else one a core, as memory allows: the GPU's too, for `models`."""
    if chosen := os.environ.get("OWPA_WORKERS", "").strip():
        if not chosen.isdecimal() or int(chosen) < 1:
            raise OwpaError(f"OWPA_WORKERS must be a whole number of at least 1, not {chosen!r}")
        return int(chosen)
    each = max([WORKER_BYTES, *(model.worker_bytes for model in models)])
    room = psutil.virtual_memory().total / 2 / each
    if models and device().type == "cuda":
        room = min(room, torch.cuda.mem_get_info(device())[1] / max(each, GPU_BYTES))
    return max(1, min(joblib.cpu_count(only_physical_cores=True), int(room)))


def _here(function: Callable[..., Any], tasks: Sequence[Task]) -> Iterator[Any]:
    """In this process. Spare cores load the arm while PyTorch is imported, and then encode."""
    threading.Thread(target=panda_spec, daemon=True).start()
    for task in tasks:
        with lanes.set(local_workers()):
            result = _on_one_thread(function, *task)
        yield result


def _die_with(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    # loky takes growth of 300 MB for a leak, and would restart a worker that has loaded a model.
    process_executor._MAX_MEMORY_LEAK_SIZE = math.inf
    threading.Thread(target=watch, daemon=True).start()


def _on_cluster(function: Callable[..., Any], tasks: Sequence[Task], address: str) -> Iterator[Any]:
    try:
        client = distributed.Client(address, timeout=5, set_as_default=False)
    except ImportError as error:
        raise OwpaError('--scheduler needs Dask: pip install ".[cluster]"') from error
    except (OSError, ValueError) as error:
        raise OwpaError(f"no Dask scheduler answers at {address}") from error
    with client:
        if any(threads > 1 for threads in client.nthreads().values()):
            # Jobs that shared a process would share PyTorch's random numbers.
            raise OwpaError("start each Dask worker with one thread: --nthreads 1")
        futures = [client.submit(_on_one_thread, function, *task, pure=False) for task in tasks]
        for future in distributed.as_completed(futures, loop=client.loop):
            yield future.result()


def _on_one_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    with threadpool_limits(1), _one_torch_thread():
        return function(*arguments)


@contextmanager
def _one_torch_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
