"""Our planner: try a fan of arcs, then follow the cost's gradient from the best of them."""

from dataclasses import dataclass

import numpy as np

from owpa_utils.planning.problem import Problem
from owpa_utils.sim.workspace import MAX_STEP, shorten


@dataclass(frozen=True)
class Descent:
    """The defaults were chosen on validation kitchens."""

    horizon: int = 4
    first_arcs: int = 48  # arcs tried at the first step
    arcs: int = 6  # and at each later step, beside the last plan
    starts: int = 2  # how many of the best are refined
    first_iterations: int = 8
    iterations: int = 2
    rate: float = 0.015  # metres that a waypoint moves in one iteration, at first
    stride: float = 0.11  # the longest move executed before looking again

    def __call__(self, problem: Problem) -> np.ndarray:
        fresh = problem.first
        paths = self._seeds(problem, self.first_arcs if fresh else self.arcs)
        costs = problem.cost(_actions(paths))
        best = np.argsort(costs)[: self.starts]
        iterations = self.first_iterations if fresh else self.iterations
        plan = _actions(self._refine(problem, paths[best], costs[best], iterations))
        return first_stride(plan, self.stride, problem.steps_left)

    def _seeds(self, problem: Problem, count: int) -> np.ndarray:
        """Waypoints `[N, horizon, 3]`, as offsets from the hand."""
        kept = [] if problem.previous is None else [np.cumsum(problem.previous, axis=0)]
        known = [with_legs(path, self.horizon) for path in (*problem.routes, *kept)]
        if problem.routes:
            end = problem.routes[0][-1]
        else:
            # A goal image does not say where its hand is, so half the effort goes to finding out.
            count //= 2
            ends = problem.rng.normal(0, 0.06 if kept else 0.2, (4 * count, 3))
            ends += kept[0][-1] if kept and len(kept[0]) else 0
            lines = np.linspace(0, ends, 3, axis=1)[:, 1:]
            end = ends[problem.cost(_actions(lines)).argmin()]
            known.append(with_legs(end[None], self.horizon))
        return np.concatenate([known, arcs(end, count, self.horizon, problem.rng)])

    def _refine(
        self, problem: Problem, paths: np.ndarray, costs: np.ndarray, iterations: int
    ) -> np.ndarray:
        """The cheapest path met. Each waypoint steps downhill, with momentum, by a set length."""
        best, least = paths[0], costs[0]
        velocity = np.zeros_like(paths)
        for iteration in range(iterations + 1):
            if iteration < iterations:
                costs, gradient = problem.cost_and_gradient(_actions(paths))
            elif iterations:
                costs = problem.cost(_actions(paths))
            if costs.min() < least:
                best, least = paths[costs.argmin()], costs.min()
            if iteration < iterations:
                # A waypoint ends one action and begins the next.
                slope = -np.diff(gradient, axis=1, append=0)
                velocity = 0.5 * velocity + slope / (
                    np.linalg.norm(slope, axis=2, keepdims=True) + 1e-9
                )
                paths = paths - self.rate * (1 - iteration / iterations) * velocity
        return best


def arcs(end: np.ndarray, count: int, horizon: int, rng: np.random.Generator) -> np.ndarray:
    """Paths `[count, horizon, 3]` from the origin to `end`, bulging to every side of the line."""
    length = np.linalg.norm(end) + 1e-9
    sideways = np.linalg.svd(end[None])[2][1:]
    angle = 2 * np.pi * (np.arange(count) + rng.random()) / max(count, 1)
    size = min(length, 0.32) * rng.uniform(0.3, 1, count)
    bulge = size[:, None] * np.stack([np.cos(angle), np.sin(angle)], 1) @ sideways
    # From rounded to square: a square arc goes straight out, across, and straight back in.
    square = rng.random((count, 1, 1)) ** 0.5
    share = np.linspace(0, 1, horizon + 1)[1:, None]
    across = np.clip((share * horizon - square) / (horizon - 2 * square), 0, 1)
    out = np.sin(np.pi * share).round(9) ** (1 - 0.99 * square)
    return across * end + out * bulge[:, None]


def _actions(paths: np.ndarray) -> np.ndarray:
    return shorten(np.diff(paths, axis=-2, prepend=0), MAX_STEP)


def with_legs(path: np.ndarray, count: int) -> np.ndarray:
    """The same route in `count` legs: the longest is halved, or the shortest merged."""
    points = np.concatenate([np.zeros((1, 3)), path if len(path) else np.zeros((1, 3))])
    while len(points) != count + 1:
        lengths = np.linalg.norm(np.diff(points, axis=0), axis=1)
        if len(points) <= count:
            leg = lengths.argmax()
            points = np.insert(points, leg + 1, points[leg : leg + 2].mean(axis=0), axis=0)
        else:
            points = np.delete(points, lengths[:-1].argmin() + 1, axis=0)
    return points[1:]


def first_stride(plan: np.ndarray, stride: float, steps_left: int) -> np.ndarray:
    """The plan, beginning with one useful move: short legs are merged, and a long one is cut."""
    # The stride grows when the steps that are left would not otherwise cover the route.
    stride = max(stride, np.linalg.norm(plan, axis=1).sum() / max(steps_left - 4, 1))
    while len(plan) > 1 and np.linalg.norm(plan[0]) < stride / 4:
        plan = np.concatenate([plan[:2].sum(axis=0, keepdims=True), plan[2:]])
    first = shorten(plan[:1], stride)
    rest = plan[:1] - first
    return np.concatenate([first, rest, plan[1:]]) if rest.any() else plan
