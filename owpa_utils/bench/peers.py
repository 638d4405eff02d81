"""Our planner beside stable-worldmodel's solvers, with the same model, cost and episode loop."""

import contextlib
import importlib
import io
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from owpa_utils.errors import OwpaError
from owpa_utils.latent.models import load_models
from owpa_utils.latent.predictor import shorten
from owpa_utils.planning.declared_cost import declared_cost
from owpa_utils.planning.descent import Descent
from owpa_utils.planning.episode import run_episode
from owpa_utils.planning.paths import first_stride, with_legs
from owpa_utils.planning.problem import Planner, Problem
from owpa_utils.sim.kitchens import load_kitchen
from owpa_utils.sim.workspace import MAX_STEP

FIRST_EFFORT = 3  # like ours, a peer searches this much longer at the first step


def import_solvers(folder: Path) -> Any:
    """Only the solvers: the package's own `__init__` needs gigabytes that they never use."""
    if not (folder / "stable_worldmodel").is_dir():
        raise OwpaError(f"stable-worldmodel is not in {folder}: `make peers` installs it there")
    sys.path.append(str(folder))
    package = sys.modules["stable_worldmodel"] = ModuleType("stable_worldmodel")
    package.__path__ = [str(folder / "stable_worldmodel")]
    return importlib.import_module("stable_worldmodel.solver")


@dataclass(frozen=True)
class Peer:
    """One solver as a `Planner`. It gets our warm start, our stride, and the line to the goal."""

    solver: str
    samples: int
    iterations: int
    spread: float  # metres, at the first step
    late_spread: float  # and afterwards
    rate: float = 0.02  # Adam's, for the gradient solver

    def __str__(self) -> str:
        return f"{self.solver}, {self.samples} samples × {self.iterations} iterations"

    def __call__(self, problem: Problem) -> np.ndarray:
        from gymnasium.spaces import Box

        def get_cost(_: Any, actions: torch.Tensor) -> torch.Tensor:
            return problem.evaluate(shorten(actions[0], MAX_STEP))[None].cpu()

        fresh, ours = problem.first, Descent()
        options: dict[str, Any] = {"topk": max(4, self.samples // 8)}
        if self.solver == "GradientSolver":
            options = {"optimizer_cls": torch.optim.Adam, "optimizer_kwargs": {"lr": self.rate}}
        solver = getattr(sys.modules["stable_worldmodel.solver"], self.solver)(
            SimpleNamespace(get_cost=get_cost),
            num_samples=self.samples * (FIRST_EFFORT if fresh else 1),
            n_steps=self.iterations * (FIRST_EFFORT if fresh else 1),
            var_scale=self.spread if fresh else self.late_spread,
            seed=int(problem.rng.integers(2**31)),
            **options,
        )
        config = SimpleNamespace(horizon=ours.horizon, action_block=1)
        solver.configure(action_space=Box(-MAX_STEP, MAX_STEP, (1, 3)), n_envs=1, config=config)
        path = (
            problem.routes[0] if problem.previous is None else np.cumsum(problem.previous, axis=0)
        )
        start = np.diff(with_legs(path, ours.horizon), axis=0, prepend=0)
        with contextlib.redirect_stdout(io.StringIO()):  # it prints its time at every solve
            plan = solver.solve({"step": torch.zeros(1)}, torch.tensor(start[None]).float())[
                "actions"
            ]
        return first_stride(shorten(plan[0], MAX_STEP).numpy(), ours.stride, problem.steps_left)


# Each search at rising budgets. The spreads and the rate were chosen on validation kitchens.
_SIZES = ((8, 1), (16, 1), (16, 2), (32, 3))
LADDERS: dict[str, list[Planner]] = {
    "ours": [
        Descent(first_iterations=0, iterations=0, arcs=4),
        Descent(first_iterations=4, iterations=0, arcs=4),
        Descent(first_iterations=4, iterations=1, arcs=3, starts=1),
    ],
    **{
        solver: [Peer(solver, samples, iterations, 0.12, 0.015) for samples, iterations in _SIZES]
        for solver in ("ICEMSolver", "CEMSolver", "MPPISolver")
    },
    "GradientSolver": [Peer("GradientSolver", 8, n, 0.1, 0.01, 0.008) for n in (1, 3)],
}


def _name(planner: Planner) -> str:
    if isinstance(planner, Descent):
        sizes = f"{planner.first_iterations} then {planner.iterations} gradient steps"
        return f"ours, {planner.arcs} arcs, {sizes}"
    return str(planner)


def play(planner: Planner, seeds: list[int], failures_allowed: int) -> dict[str, Any]:
    """Seconds inside the planner. It is stopped once it has failed too often to match ours."""
    seconds, outcomes = 0.0, list[bool]()

    def timed(problem: Problem) -> np.ndarray:
        nonlocal seconds
        started = time.perf_counter()
        plan = planner(problem)
        seconds += time.perf_counter() - started
        return plan

    world, probe = load_models()
    for seed in seeds:
        room = load_kitchen(seed)
        cost = declared_cost(room, probe)
        outcomes.append(run_episode(room, world, cost, timed).success)
        if outcomes.count(False) > failures_allowed:
            break
    return {
        "planner": _name(planner),
        "episodes": len(outcomes),
        "successes": sum(outcomes),
        "seconds": seconds / len(outcomes),
    }


def compare_planners(seeds: list[int], folder: Path) -> dict[str, Any]:
    """The time at which each side first succeeds as often as our default planner does.

    If no peer gets there, the ratio to the dearest one tried is a lower bound.
    """
    import_solvers(folder)
    default = play(Descent(), seeds, len(seeds))
    runs, matched = [default], {"ours": default["seconds"]}
    for name, ladder in LADDERS.items():
        for planner in ladder:
            runs.append(play(planner, seeds, len(seeds) - default["successes"]))
            if runs[-1]["successes"] >= default["successes"]:
                matched[name] = runs[-1]["seconds"]
                break
            if name != "ours" and any(
                runs[-1]["seconds"] > t for n, t in matched.items() if n != "ours"
            ):
                break  # already slower than a peer that matched
    ours = matched.pop("ours")
    dearest = max(run["seconds"] for run in runs if not run["planner"].startswith("ours"))
    theirs = min(matched.values(), default=dearest)
    return {
        "planner_speedup": theirs / ours,
        "planner_seconds": ours,
        "planner_peer_seconds": theirs,
        "planner_speedup_is_lower_bound": not matched,
        "planner_runs": runs,
    }
