"""Paths as waypoints `[..., leg, size]`, given as offsets from the hand."""

import numpy as np

from owpa_utils.sim.workspace import MAX_STEP, shorten


def arcs(ends: np.ndarray, horizon: int, rng: np.random.Generator) -> np.ndarray:
    """A path `[N, horizon, size]` to each of `ends` `[N, size]`, bulging to every side in turn."""
    count, length = len(ends), np.linalg.norm(ends, axis=1)
    sideways = np.linalg.svd(ends[:, None])[2][:, 1:]
    angle = 2 * np.pi * (np.arange(count) + rng.random()) / max(count, 1)
    turn = np.stack([np.cos(angle), np.sin(angle)], 1)[:, : sideways.shape[1]]
    size = np.minimum(length, 0.32) * rng.uniform(0.3, 1, count)
    bulge = size[:, None] * np.einsum("ns,nsa->na", turn, sideways)
    # From rounded to square: a square arc goes straight out, across, and straight back in.
    square = rng.random((count, 1, 1)) ** 0.5
    share = np.linspace(0, 1, horizon + 1)[1:, None]
    across = np.clip((share * horizon - square) / (horizon - 2 * square), 0, 1)
    out = np.sin(np.pi * share).round(9) ** (1 - 0.99 * square)
    return across * ends[:, None] + out * bulge[:, None]


def varied(
    leaders: np.ndarray, count: int, rng: np.random.Generator, before: np.ndarray | None = None
) -> np.ndarray:
    """`count` paths near the first of `leaders`, beginning with it. `before` led until now."""
    best, (horizon, size) = leaders[0], leaders.shape[1:]
    end, share = best[-1], np.linspace(0, 1, horizon + 1)[1:, None]
    ends = [leaders[:, -1].mean(axis=0) - end] if len(leaders) > 1 else []
    if before is not None and (before[-1] != end).any():
        ends.append(shorten(end - before[-1], 0.05))  # further the way that helped
    wide, fresh = min(np.linalg.norm(end) / 2 + 0.03, 0.1), round(0.3 * count)
    # Near and far at once, so that no step size need be guessed; and each with its opposite.
    spreads = np.geomspace(wide, wide / 6, (count - fresh - len(ends) - 1) // 2)[:, None]
    nudges = spreads * rng.normal(size=(len(spreads), size))
    bends = np.concatenate([np.reshape(ends, (-1, size)), nudges, -nudges])
    others = arcs(end + rng.normal(0, wide / 2, (fresh, size)), horizon, rng)
    return np.concatenate([[best, share * end], others, best + share**2 * bends[:, None]])[:count]


def to_actions(paths: np.ndarray, longest: float = MAX_STEP) -> np.ndarray:
    """The moves from each waypoint to the next."""
    return shorten(np.diff(paths, axis=-2, prepend=0), longest)


def with_legs(path: np.ndarray, count: int) -> np.ndarray:
    """The same route in `count` legs: the longest is halved, or the shortest merged."""
    origin = np.zeros((1, path.shape[1]))
    points = np.concatenate([origin, path if len(path) else origin])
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
    length = np.linalg.norm(plan, axis=1).sum()
    stride = max(stride, length / max(steps_left - 4, 1))
    # So does the least useful move, up to a length at which merging would cut a real corner.
    least = max(stride / 4, min(length / max(steps_left - 2, 1), 0.06))
    while len(plan) > 1 and np.linalg.norm(plan[0]) < least:
        plan = np.concatenate([plan[:2].sum(axis=0, keepdims=True), plan[2:]])
    first = shorten(plan[:1], stride)
    rest = plan[:1] - first
    return np.concatenate([first, rest, plan[1:]]) if rest.any() else plan
