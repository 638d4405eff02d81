"""`owpa bench`."""

import sys
from pathlib import Path
from typing import Any

from owpa_utils.bench.chapters import LIGHT, time_chapters
from owpa_utils.bench.peers import compare_planners, import_solvers
from owpa_utils.bench.search_round import compare_rounds
from owpa_utils.bench.stepper import compare_steppers
from owpa_utils.chapter.units import machine
from owpa_utils.locations import ROOT

STEPPED = 12  # kitchens for the stepper: robosuite takes seconds to build each


def run_benchmarks(seeds: list[int], only: list[str] | None, peers: Path | None) -> dict[str, Any]:
    folder, chosen = peers or ROOT / ".venv-peers", only or ["step", "round", "planner"]
    if not (only or peers or folder.is_dir()):
        missing = "step_speedup and planner_speedup are left out"
        print(f"{missing}: `make peers` installs their baselines", file=sys.stderr)
        chosen = ["round"]
    if "planner" in chosen:
        import_solvers(folder)
    results: dict[str, Any] = {"machine": machine(), "seeds": seeds}
    if "step" in chosen:
        results |= compare_steppers(seeds[:STEPPED], folder)
    if "round" in chosen:
        results |= compare_rounds(seeds[0])
    if "planner" in chosen:
        results |= compare_planners(seeds, folder)
    if "chapters" in chosen:
        runs = list(time_chapters(seeds[0], len(seeds)))
        results |= {"chapter_parameters": LIGHT, "chapter_runs": runs}
    return results
