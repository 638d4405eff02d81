"""Our planners: try a fan of arcs, and perhaps follow the gradient."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from owpa_utils.errors import positive, whole
from owpa_utils.planning.paths import arcs, first_stride, to_actions, varied, with_legs
from owpa_utils.planning.problem import Problem


@dataclass(frozen=True)
class Arcs:
    """A search that needs no gradient. The defaults were chosen on validation kitchens.

    If it is `told` where to end, by the cost's routes, it tries so many `arcs` to there beside
    the last plan. Otherwise it finds out by trial, in `rounds` of so many `trials`. The first step
    gets more. `stride` is the longest move, in metres, that it makes before it looks again.
    """

    horizon: int = 4
    first_arcs: int = 48
    arcs: int = 6
    _: KW_ONLY
    stride: float = 0.11
    told: bool = True
    trials: int = 14
    first_rounds: int = 14
    rounds: int = 2

    def __post_init__(self) -> None:
        least = {"horizon": 3, "first_arcs": 0, "arcs": 0, "trials": 8}
        for name, low in (least | {"first_rounds": 1, "rounds": 1}).items():
            whole(name, getattr(self, name), low)
        positive("stride", self.stride)

    def __call__(self, problem: Problem) -> np.ndarray:
        longest = problem.space.longest
        paths = self.proposals(problem)
        path = self.choose(problem, paths, problem.cost(to_actions(paths, longest)))
        return first_stride(to_actions(path, longest), self.stride, problem.steps_left)

    def choose(self, problem: Problem, paths: np.ndarray, costs: np.ndarray) -> np.ndarray:
        """The path to follow, given the proposals and their costs."""
        return paths[costs.argmin()]

    def proposals(self, problem: Problem) -> np.ndarray:
        """Waypoints `[N, horizon, 3]`, as offsets from the hand."""
        kept = [] if problem.previous is None else [np.cumsum(problem.previous, axis=0)]
        kept = [with_legs(path, self.horizon) for path in kept]
        if not (self.told and problem.routes):
            return self._by_trial(problem, kept)
        routes = [with_legs(route, self.horizon) for route in problem.routes]
        count = self.first_arcs if problem.first else self.arcs
        fan = arcs(np.tile(routes[0][-1], (count, 1)), self.horizon, problem.rng)
        return np.concatenate([routes + kept, fan])

    def _by_trial(self, problem: Problem, kept: list[np.ndarray]) -> np.ndarray:
        """The last round's paths. It begins with the last plan, or with arcs to anywhere."""
        if kept:
            paths, rounds = varied(np.array(kept), self.trials, problem.rng), self.rounds - 1
        else:
            rounds = self.first_rounds if problem.first else self.rounds
            ends = problem.rng.normal(0, 0.25, (rounds * self.trials, problem.space.size))
            paths = arcs(ends, self.horizon, problem.rng)
        for _ in range(rounds):
            order = problem.cost(to_actions(paths, problem.space.longest)).argsort()
            paths = varied(paths[order[:3]], self.trials, problem.rng, paths[0])
        return paths


@dataclass(frozen=True)
class Descent(Arcs):
    """`Arcs`, and then so many `iterations` down the cost's gradient from the best few `starts`.

    `rate` is how far, in metres, a waypoint moves in the first iteration.
    """

    starts: int = 2
    first_iterations: int = 8
    iterations: int = 2
    rate: float = 0.015

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, low in {"starts": 1, "first_iterations": 0, "iterations": 0}.items():
            whole(name, getattr(self, name), low)
        positive("rate", self.rate)

    def choose(self, problem: Problem, paths: np.ndarray, costs: np.ndarray) -> np.ndarray:
        """The cheapest path met. Each waypoint steps downhill, with momentum, by a set length."""
        iterations = self.first_iterations if problem.first else self.iterations
        best, least = paths[costs.argmin()], costs.min()
        paths = paths[np.argsort(costs)[: self.starts]]
        velocity = np.zeros_like(paths)
        for iteration in range(iterations):
            costs, gradient = problem.cost_and_gradient(to_actions(paths, problem.space.longest))
            if costs.min() < least:
                best, least = paths[costs.argmin()], costs.min()
            slope = -np.diff(gradient, axis=1, append=0)  # a waypoint ends one move, begins another
            slope /= np.linalg.norm(slope, axis=2, keepdims=True) + 1e-9
            velocity = 0.5 * velocity + slope
            paths = paths - self.rate * (1 - iteration / iterations) * velocity
        if iterations:
            costs = problem.cost(to_actions(paths, problem.space.longest))
        return paths[costs.argmin()] if costs.min() < least else best
