"""The obstacle-reach task: start, goal, and a route between them that is checked to be free."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from owpa_utils.sim.faults import GUARD_MARGIN
from owpa_utils.sim.panda import HOME_JOINTS
from owpa_utils.sim.scene import Box
from owpa_utils.sim.stepper import Move, Simulator
from owpa_utils.sim.workspace import HOME, MAX_STEP, REACH

DISTANCE_BAND = (0.25, 0.50)
PAPER_CLEARANCE = 0.05  # from the grip site to the obstacle's side
HAND_HALF_WIDTH = 0.105
VIA_CLEARANCE = 0.10  # from the grip site to the obstacle's box
FREE = 0.025  # the whole arm keeps this far from everything, at both ends and along the route


@dataclass(frozen=True)
class Task:
    route: np.ndarray  # [5, 3]: start, corner, via point, corner, goal
    start_joints: np.ndarray  # [7]
    goal_joints: np.ndarray  # [7], the stored state that the goal image shows
    over: bool  # the via point is above the obstacle, not in front of it

    @property
    def start(self) -> np.ndarray:
        return self.route[0]

    @property
    def via(self) -> np.ndarray:
        return self.route[2]

    @property
    def goal(self) -> np.ndarray:
        return self.route[-1]


def endpoint_pairs(
    box: Box, clearance: float, rng: np.random.Generator, longest: float = DISTANCE_BAND[1]
) -> Iterator[np.ndarray]:
    """Upstream's draw of start and goal `[2, 3]`, left and right of the box, in 10,000 tries."""
    offset = box.size[1] / 2 + clearance
    # Upstream's machine always stands at the home x. Ours may stand further back.
    x = min(box.centre[0], max(HOME[0] + 0.15, box.low[0] + 0.05))
    anchor = np.array([x, box.centre[1], box.centre[2]])
    sides = rng.choice([-1, 1], (10_000, 1)) * np.array([1, -1])
    shift = rng.normal(0, 0.05, (10_000, 2, 3))
    shift[..., 1] += sides * offset
    distance = np.linalg.norm(shift[:, 0] - shift[:, 1], axis=1)
    keep = (
        (np.abs(shift[..., 2]) <= 0.05).all(axis=1)
        & (shift[..., 1] * sides >= offset).all(axis=1)
        & (np.abs(shift[..., 1].mean(axis=1)) <= 0.08)
        & (DISTANCE_BAND[0] <= distance)
        & (distance <= longest)
    )
    yield from anchor + shift[keep]


def route_round(box: Box, start: np.ndarray, goal: np.ndarray, over: bool) -> np.ndarray:
    """Five corners `[5, 3]`: out to the via point's height (or depth), across, and back in."""
    route = np.array([start, start, (start + goal) / 2, goal, goal])
    route[2, 1] = box.centre[1]
    if over:
        route[1:4, 2] = box.high[2] + VIA_CLEARANCE
    else:
        route[1:4, 0] = box.low[0] - VIA_CLEARANCE
        # Lower than this, so near the robot, the elbow reaches its limit.
        route[1:4, 2] = max(start[2], goal[2], 1.12)
    return route


def follow(sim: Simulator, points: np.ndarray) -> list[Move]:
    """Aim at each of the points `[N, 3]` in turn, splitting moves that exceed the step limit."""
    moves = []
    for point in points:
        for _ in range(1 + int(np.linalg.norm(point - sim.hand) // MAX_STEP)):
            moves.append(sim.move(point - sim.hand))
    return moves


def sample_task(
    sim: Simulator, rng: np.random.Generator, tries: int, longest: float = DISTANCE_BAND[1]
) -> Task | None:
    """A task whose route the stepper has driven without contact, or None if none was found."""
    pairs = endpoint_pairs(sim.obstacle, HAND_HALF_WIDTH + FREE, rng, longest)
    reachable = (pair for pair in pairs if _within_reach(pair))
    for _, pair in zip(range(tries), reachable, strict=False):
        start, goal = (_free_pose(sim, point) for point in pair)
        if start is None or goal is None:
            continue
        for over in (True, False):
            route = route_round(sim.obstacle, pair[0], pair[1], over)
            if _within_reach(route) and _drivable(sim, start, route):
                sim.set_joints(start)
                return Task(route, start, goal, over)
    return None


def plain_sampler_verdict(sim: Simulator, rng: np.random.Generator) -> str:
    """What the paper's sampler makes of this kitchen: "usable", or why it is not."""
    for _, pair in zip(
        range(200), endpoint_pairs(sim.obstacle, PAPER_CLEARANCE, rng), strict=False
    ):
        # Upstream tests the joints at each end, and neither contact nor arrival.
        if all(
            sim.place(point)
            and sim.joint_margin >= GUARD_MARGIN
            and np.abs(sim.joints - HOME_JOINTS).max() <= 1.6
            for point in pair
        ):
            via = route_round(sim.obstacle, pair[0], pair[1], over=True)[2]
            if not _within_reach(via) or _free_pose(sim, via, 0.0) is None:
                return "via point out of reach"
            if any(_free_pose(sim, point, 0.0) is None for point in pair):
                return "start or goal in contact"
            return "usable"
    return "no start and goal"


def _within_reach(points: np.ndarray) -> bool:
    return bool((np.linalg.norm(points - HOME, axis=-1) < REACH - 0.005).all())


def _free_pose(sim: Simulator, hand: np.ndarray, margin: float = FREE) -> np.ndarray | None:
    if sim.place(hand) and min(sim.clearance(), sim.kitchen_clearance()) > margin:
        return sim.joints
    return None


def _drivable(sim: Simulator, start: np.ndarray, route: np.ndarray) -> bool:
    if any(_free_pose(sim, corner) is None for corner in route[1:4]):
        return False
    sim.set_joints(start)
    moves = follow(sim, route[1:])
    return (
        not any(move.hit_obstacle or move.hit_kitchen for move in moves)
        and bool(np.linalg.norm(sim.hand - route[-1]) < 0.002)
        and sim.clearances(np.concatenate([move.joints[::2] for move in moves])).min() > FREE
    )
