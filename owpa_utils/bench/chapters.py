"""Time and peak memory of whole chapters, on more and more kitchens with no stored results."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from owpa_utils.errors import OwpaError
from owpa_utils.publishing.chapters import chapters

COUNTS = (1, 5, 50)
INTERFACES = ("command", "papermill")
# Less work in each kitchen than the book does, or 50 kitchens of every chapter would take hours.
LIGHT: dict[str, dict[str, Any]] = {
    "ranking": {"candidates": 4},
    "goals": {"samples": 1, "harder": 0, "writer": "local:HuggingFaceTB/SmolLM2-135M-Instruct"},
    "monitor": {"candidates": 4, "episodes": 2},
    "probe": {"reaches": 4, "candidates": 4},
    "readout": {"candidates": 4},
    "planning": {"steps": 3},
}


def time_chapter(name: str, interface: str, seeds: range, **parameters: Any) -> dict[str, Any]:
    """One run, from an empty store. `gigabytes` is the peak of its processes' resident memory."""
    parameters |= {"seed": ",".join(map(str, seeds))}
    options = [word for key, value in parameters.items() for word in ("-p", key, str(value))]
    start = {
        "command": ["owpa_utils.cli", "run", name],
        "papermill": ["papermill", str(chapters()[name]), "out.ipynb"],
    }[interface]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(
            [sys.executable, "-m", *start, *options],
            cwd=folder,
            env=os.environ | {"OWPA_HOME": str(Path(folder, "home"))},
            stdout=log,
            stderr=subprocess.STDOUT,
        )
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.1)
        seconds = time.perf_counter() - started
        if process.returncode:
            log.seek(0)
            raise OwpaError(f"{name} failed through {interface}: {log.read().strip()[-300:]}")
    return {
        "chapter": name,
        "interface": interface,
        "kitchens": len(seeds),
        "seconds": round(seconds, 1),
        "gigabytes": round(peak / 1e9, 2),
    }


def time_chapters(first_seed: int, most: int) -> Iterator[dict[str, Any]]:
    counts = [count for count in COUNTS if count <= most]
    for name in chapters():
        # The primer plans in one kitchen, and the probe needs one to leave out.
        for count in {"primer": counts[:1], "probe": [2, *counts[1:]]}.get(name, counts):
            for interface in INTERFACES:
                seeds = range(first_seed, first_seed + count)
                run = time_chapter(name, interface, seeds, **LIGHT.get(name, {}))
                print(run, file=sys.stderr, flush=True)
                yield run
