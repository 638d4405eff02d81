"""Our planner beside stable-worldmodel's solvers, with the same model, cost and proposals."""

import contextlib
import importlib
import io
import json
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box

from owpa_utils.bench.clock import clock
from owpa_utils.bench.thrifty import Thrifty
from owpa_utils.errors import OwpaError
from owpa_utils.latent.models import load_models
from owpa_utils.latent.predictor import shorten
from owpa_utils.locations import DATA
from owpa_utils.planning.declared_cost import declared_cost
from owpa_utils.planning.descent import Arcs
from owpa_utils.planning.episode import run_episode
from owpa_utils.planning.problem import Planner, Problem
from owpa_utils.sim.kitchens import load_kitchen

TUNING = DATA / "bench_tuning.json"
FAN, FANS = "ours, one fan", "ours, small fans until one is safe"
DEFAULT = "the book's `Arcs()`, searching at every move"
SOLVERS = ("PredictiveSampling", "CEM", "ICEM", "MPPI", "Gradient")


def import_solvers(folder: Path) -> Any:
    """Only the solvers: the package's own `__init__` needs gigabytes that they never use."""
    if not (folder / "stable_worldmodel").is_dir():
        raise OwpaError(f"stable-worldmodel is not in {folder}: `make peers` installs it there")
    sys.path.append(str(folder))
    package = sys.modules["stable_worldmodel"] = ModuleType("stable_worldmodel")
    package.__path__ = [str(folder / "stable_worldmodel")]
    return importlib.import_module("stable_worldmodel.solver")


@cache
def _box(longest: float, size: int) -> Box:
    return Box(-longest, longest, (1, size))


@dataclass(frozen=True, kw_only=True)
class Peer(Thrifty):
    """One fan of our proposals, and then a solver from the best of them.

    The solver moves the waypoints on the way, so its noise never takes the end off the goal.
    `spread`, in metres, is that noise, or the gradient solver's rate.
    """

    solver: str
    samples: int
    spread: float
    iterations: int = 1
    fans: int = 1

    def options(self) -> dict[str, Any]:
        if self.solver == "PredictiveSampling":
            return {"noise_scale": self.spread}
        # With so few samples, the best one is a safer answer than a broad mean.
        own: dict[str, dict[str, Any]] = {
            "CEM": {"topk": 2},
            "ICEM": {"topk": 2, "return_mean": False},
            "MPPI": {"topk": None, "temperature": 0.1},
            "Gradient": {
                "optimizer_cls": torch.optim.Adam,
                "optimizer_kwargs": {"lr": self.spread},
            },
        }
        return {"n_steps": self.iterations, "var_scale": self.spread} | own[self.solver]

    def choose(self, problem: Problem, paths: np.ndarray, costs: np.ndarray) -> np.ndarray:
        best, space = torch.tensor(paths[costs.argmin()], dtype=torch.float32), problem.space

        def moved(offsets: torch.Tensor) -> torch.Tensor:
            return best + torch.nn.functional.pad(offsets, (0, 0, 0, 1))

        def get_cost(_: Any, offsets: torch.Tensor) -> torch.Tensor:
            points = moved(offsets[0])
            actions = points.diff(dim=1, prepend=torch.zeros_like(points[:, :1]))
            return problem.evaluate(shorten(actions, space.longest))[None].cpu()

        solver = getattr(sys.modules["stable_worldmodel.solver"], f"{self.solver}Solver")(
            SimpleNamespace(get_cost=get_cost),
            num_samples=self.samples,
            seed=int(problem.rng.integers(2**31)),
            **self.options(),
        )
        config = SimpleNamespace(horizon=self.horizon - 1, action_block=1)
        solver.configure(action_space=_box(space.longest, space.size), n_envs=1, config=config)
        with contextlib.redirect_stdout(io.StringIO()):  # it prints its time at every solve
            solved = solver.solve({"step": torch.zeros(1)}, torch.zeros_like(best[None, 1:]))
        return moved(solved["actions"][0]).double().numpy()


def planner_of(side: str, settings: dict[str, Any]) -> Planner:
    if side in SOLVERS:
        return Peer(solver=side, **settings)
    return Thrifty(fans=1, **settings) if side == FAN else Thrifty(**settings)


@dataclass
class Timed:
    """A planner that adds up the seconds spent inside it."""

    planner: Planner
    seconds: float = 0.0

    def __call__(self, problem: Problem) -> np.ndarray:
        started = clock()
        plan = self.planner(problem)
        self.seconds += clock() - started
        return plan


def compare_planners(seeds: list[int], folder: Path) -> dict[str, Any]:
    """Each side at its tuned settings. The fastest peer counts, even if it fails more often."""
    import_solvers(folder)
    chosen = json.loads(TUNING.read_bytes())["chosen"]
    sides = {side: Timed(planner_of(side, settings)) for side, settings in chosen.items()}
    sides[DEFAULT] = Timed(Arcs())
    (world, probe), successes = load_models(), dict.fromkeys(sides, 0)
    kitchen = load_kitchen(seeds[0])
    for timed in sides.values():  # a first call pays for imports and kernels
        run_episode(kitchen, world, declared_cost(kitchen, probe), timed.planner, steps=1)
    # The sides take turns, so a busy spell of the machine slows them all.
    for kitchen in map(load_kitchen, seeds):
        for side, timed in sides.items():
            episode = run_episode(kitchen, world, declared_cost(kitchen, probe), timed)
            successes[side] += episode.success
    seconds = {side: timed.seconds / len(seeds) for side, timed in sides.items()}
    ours = next(side for side in chosen if side not in SOLVERS)  # the faster in tuning
    peer = min((side for side in sides if side in SOLVERS), key=seconds.__getitem__)
    return {
        "planner_speedup": seconds[peer] / seconds[ours],
        "planner_ours": ours,
        "planner_seconds": seconds[ours],
        "planner_peer": peer,
        "planner_peer_seconds": seconds[peer],
        "planner_successes": successes[ours],
        "planner_peer_successes": successes[peer],
        "planner_speedup_is_lower_bound": successes[peer] < successes[ours],
        "planner_runs": [
            {
                "planner": side,
                "settings": chosen.get(side, {}),
                "episodes": len(seeds),
                "successes": successes[side],
                "seconds": seconds[side],
            }
            for side in sides
        ],
    }
