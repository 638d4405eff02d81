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
from owpa_utils.experiments.episode import run_episode
from owpa_utils.experiments.tasks import declared_cost
from owpa_utils.latent.predictor import shorten
from owpa_utils.measurements.references import KitchenRef, ProbeRef, WeightsRef
from owpa_utils.planning.descent import Descent, first_stride, with_legs
from owpa_utils.planning.problem import Planner, Problem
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
    spread: float  # metres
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
            var_scale=self.spread if fresh else self.spread / 3,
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


# For each solver, the settings that did best on validation kitchens, from cheap to dear.
PEERS = (
    *(Peer("CEMSolver", n, k, 0.15) for n, k in ((16, 2), (32, 3), (64, 4))),
    *(Peer("ICEMSolver", n, k, 0.15) for n, k in ((16, 2), (32, 3), (64, 4))),
    *(Peer("MPPISolver", n, k, 0.15) for n, k in ((32, 3),)),
    *(Peer("GradientSolver", n, k, 0.15) for n, k in ((4, 3), (8, 6))),
)


def play(planner: Planner, seeds: list[int], failures_allowed: int) -> dict[str, Any]:
    """Seconds inside the planner. It is stopped once it has failed too often to match ours."""
    seconds, outcomes = 0.0, list[bool]()

    def timed(problem: Problem) -> np.ndarray:
        nonlocal seconds
        started = time.perf_counter()
        plan = planner(problem)
        seconds += time.perf_counter() - started
        return plan

    for seed in seeds:
        room = KitchenRef(seed).load()
        cost = declared_cost(room, ProbeRef().load())
        outcomes.append(run_episode(room, WeightsRef().load(), cost, timed).success)
        if outcomes.count(False) > failures_allowed:
            break
    return {
        "planner": str(planner) if isinstance(planner, Peer) else "ours",
        "episodes": len(outcomes),
        "successes": sum(outcomes),
        "seconds": seconds / len(outcomes),
    }


def compare_planners(seeds: list[int], folder: Path) -> dict[str, Any]:
    """If no peer matches our successes, the ratio to its dearest setting is a lower bound."""
    import_solvers(folder)
    ours = play(Descent(), seeds, len(seeds))
    runs, matched = [], dict[str, Any]()
    for peer in PEERS:
        if peer.solver not in matched:  # a dearer setting of the same solver cannot be faster
            runs.append(play(peer, seeds, len(seeds) - ours["successes"]))
            if runs[-1]["successes"] >= ours["successes"]:
                matched[peer.solver] = runs[-1]["seconds"]
    theirs = min(matched.values()) if matched else max(run["seconds"] for run in runs)
    return {
        "planner_speedup": theirs / ours["seconds"],
        "planner_speedup_is_lower_bound": not matched,
        "planner_runs": [ours, *runs],
    }
