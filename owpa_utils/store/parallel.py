"""Runs independent tasks on this machine's cores or on a Dask cluster."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import joblib
from tqdm import tqdm

from owpa_utils.errors import OwpaError

WORKER_BYTES = 1.5 * 2**30
_started = 0  # the most local workers used so far


def run_all(
    function: Callable[..., Any],
    tasks: Sequence[tuple[Any, ...]],
    label: str,
    scheduler: str | None = None,
    workers: int | None = None,
) -> None:
    """Call `function(*task)` for each task, with a progress bar and a time estimate.

    `workers=None` runs them in turn in this process, on all its threads. Otherwise each gets one
    thread, even when there is only one worker: the cores are then not oversubscribed, and sums are
    rounded the same way whatever the number of workers.
    """
    global _started
    if workers is None:
        done: Iterator[Any] = (function(*task) for task in tasks)
    elif scheduler:
        done = _on_cluster(function, tasks, scheduler)
    else:
        # Workers that have loaded the models are used again, even for one task. A smaller pool
        # would stop some of them, and this process would load the models a further time.
        _started = max(_started, min(workers, len(tasks)))
        pool = joblib.Parallel(min(workers, _started), return_as="generator_unordered")
        done = pool(joblib.delayed(_on_one_thread)(function, *task) for task in tasks)
    for _ in tqdm(done, label, len(tasks), file=sys.stderr, unit="unit", mininterval=1):
        pass


def local_workers(models: bool = True, worker_bytes: float = 0) -> int:
    """`OWPA_WORKERS` if set; else one a core, as memory allows; one if `models` share a GPU."""
    import psutil

    from owpa_utils.latent.device import device

    if chosen := os.environ.get("OWPA_WORKERS", "").strip():
        if not chosen.isdecimal() or int(chosen) < 1:
            raise OwpaError(f"OWPA_WORKERS must be a whole number of at least 1, not {chosen!r}")
        return int(chosen)
    if models and device().type != "cpu":
        return 1
    by_memory = int(psutil.virtual_memory().total / 2 / max(worker_bytes, WORKER_BYTES))
    return max(1, min(joblib.cpu_count(only_physical_cores=True), by_memory))


def connect(scheduler: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise OwpaError('--scheduler needs Dask: pip install ".[cluster]"') from error
    try:
        return Client(scheduler, timeout=5, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OwpaError(f"no Dask scheduler answers at {scheduler}") from error


def _on_cluster(
    function: Callable[..., Any], tasks: Sequence[tuple[Any, ...]], scheduler: str
) -> Iterator[Any]:
    with connect(scheduler) as client:
        from distributed import as_completed

        if any(threads > 1 for threads in client.nthreads().values()):
            # An OpenGL context belongs to one thread.
            raise OwpaError("start each Dask worker with one thread: --nthreads 1")
        futures = [client.submit(_on_one_thread, function, *task, pure=False) for task in tasks]
        for future in as_completed(futures, loop=client.loop):
            yield future.result()


def _on_one_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    import torch

    os.environ.setdefault("LP_NUM_THREADS", "0")  # Mesa's software renderer
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return function(*arguments)
    finally:
        torch.set_num_threads(threads)
