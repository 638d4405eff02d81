"""Runs the export script in the user's own RoboCasa environment."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from owpa_utils.errors import OwpaError
from owpa_utils.sim import robocasa_export
from owpa_utils.sim.robocasa_export import FATAL, UNUSABLE, WRITTEN


def export(python: Path, seeds: Sequence[int], out: Path) -> dict[int, str | None]:
    """Write `out/<seed>.zip` for each seed, using the RoboCasa that `python` can import.

    Maps each seed to the reason why it is unusable, or to None if it was written.
    """
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OwpaError(f"cannot create {out} ({error.strerror}); choose another folder") from error
    # A process for each seed keeps a kitchen independent of those before it, and of their crashes.
    return {seed: _export_one(python, seed, out) for seed in dict.fromkeys(seeds)}


def _export_one(python: Path, seed: int, out: Path) -> str | None:
    fix = "give the path of the Python interpreter in your RoboCasa environment"
    try:
        result = subprocess.run(
            [python, robocasa_export.__file__, out.absolute(), str(seed)],
            # The order of a set of names must not be able to change a kitchen.
            env={**os.environ, "PYTHONHASHSEED": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise OwpaError(f"cannot run {python} ({error.strerror}); {fix}") from error
    for line in result.stdout.splitlines():
        if line.startswith(FATAL):
            raise OwpaError(line.removeprefix(FATAL))
        if line.startswith(UNUSABLE):
            return line.removeprefix(f"{UNUSABLE}seed {seed}: ")
        if line.startswith(WRITTEN):
            return None
    if result.returncode < 0:
        return f"RoboCasa was killed by signal {-result.returncode}"
    last = (result.stderr.strip().splitlines() or ["no output"])[-1]
    raise OwpaError(f"{python} cannot run the RoboCasa export ({last}); {fix}")
