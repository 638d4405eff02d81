"""Our planners: choose where to end, try a fan of arcs to there, and perhaps follow the gradient."""

from dataclasses import dataclass

import numpy as np

from owpa_utils.errors import positive, whole
from owpa_utils.planning.paths import arcs, first_stride, to_actions, with_legs
from owpa_utils.planning.problem import Problem


@dataclass(frozen=True)
class Arcs:
    """A search that needs no gradient. The defaults were chosen on validation kitchens.

    It finds where to end by trying `ends` places in each round, unless it is `told` by the cost's
    routes. It then tries so many `arcs` to there, beside the last plan. The first step gets more
    of both. `stride` is the longest move, in metres, that it makes before it looks again.
    """

    horizon: int = 4
    first_arcs: int = 48
    arcs: int = 6
    stride: float = 0.11
    told: bool = True
    ends: int = 12
    first_rounds: int = 8

    def __post_init__(self) -> None:
        least = {"horizon": 3, "first_arcs": 0, "arcs": 0, "ends": 1, "first_rounds": 1}
        for name, low in least.items():
            whole(name, getattr(self, name), low)
        positive("stride", self.stride)

    def __call__(self, problem: Problem) -> np.ndarray:
        paths = self.proposals(problem)
        path = self.choose(problem, paths, problem.cost(to_actions(paths, problem.space.longest)))
        return first_stride(to_actions(path, problem.space.longest), self.stride, problem.steps_left)

    def choose(self, problem: Problem, paths: np.ndarray, costs: np.ndarray) -> np.ndarray:
        """The path to follow, given the proposals and their costs."""
        return paths[costs.argmin()]

    def proposals(self, problem: Problem) -> np.ndarray:
        """Waypoints `[N, horizon, 3]`: any routes, the last plan, and the fan of arcs."""
        kept = [] if problem.previous is None else [np.cumsum(problem.previous, axis=0)]
        kept = [with_legs(path, self.horizon) for path in kept]
        if self.told and problem.routes:
            routes = [with_legs(route, self.horizon) for route in problem.routes]
        else:
            found = self.find_end(problem, kept[0] if kept else None)
            routes = [with_legs(found[-1:], self.horizon), found]
        count = self.first_arcs if problem.first else self.arcs
        fan = arcs(np.tile(routes[0][-1], (count, 1)), self.horizon, problem.rng)
        return np.concatenate([routes + kept, fan])

    def find_end(self, problem: Problem, best: np.ndarray | None) -> np.ndarray:
        """The path that ends best by the goal's part of the cost, of those near the last plan."""
        rng, size = problem.rng, problem.space.size
        bend = np.linspace(0, 1, self.horizon + 1)[1:, None] ** 2
        rounds = self.first_rounds if best is None else 1
        for number in range(rounds):
            if best is None or number < rounds / 2:
                paths = arcs(rng.normal(0, 0.2, (self.ends, size)), self.horizon, rng)
            else:
                # Near and far at once, so that no step size need be guessed.
                spreads = np.geomspace(0.06, 0.005, self.ends)[:, None, None]
                paths = best + bend * spreads * rng.normal(size=(self.ends, 1, size))
            paths = paths if best is None else np.concatenate([[best], paths])
            best = paths[problem.cost(to_actions(paths, problem.space.longest), True).argmin()]
        return np.asarray(best)


@dataclass(frozen=True, kw_only=True)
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
