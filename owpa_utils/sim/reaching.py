"""The obstacle-reach task: start, goal, and a route between them that is checked to be free."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from owpa_utils.errors import OwpaError, having, one_of
from owpa_utils.sim.arrays import finite
from owpa_utils.sim.faults import GUARD_MARGIN
from owpa_utils.sim.furnish import furnish
from owpa_utils.sim.layout import Layout, draw_layout, draw_overhead, mistaken
from owpa_utils.sim.obstacles import MACHINES, OTHER_OBSTACLE
from owpa_utils.sim.panda import HOME_JOINTS
from owpa_utils.sim.scene import CAMERA_NAMES, Box
from owpa_utils.sim.seeds import group_of, stream
from owpa_utils.sim.stepper import Move, Simulator
from owpa_utils.sim.task import HAND, KITCHEN, OBSTACLE, ActionSpace, Policy, State
from owpa_utils.sim.workspace import HOME, MAX_STEP, REACH, along, propose
lazy from owpa_utils.sim.archive import load

TOLERANCE = 0.02  # from the goal, for success
DISTANCE_BAND = (0.25, 0.50)
WIDE_DISTANCE = 0.70  # for a real machine, too wide for the hand to clear it within the band
PAPER_CLEARANCE = 0.05  # from the grip site to the obstacle's side
HAND_HALF_WIDTH = 0.105
VIA_CLEARANCE = 0.10  # from the grip site to the obstacle's box
FREE = 0.025  # the whole arm keeps this far from everything, at both ends and along the route


@dataclass(eq=False)
class Reach:
    """Bring the hand round the obstacle to the goal, and touch nothing."""

    route: np.ndarray  # [5, 3]: start, corner, via point, corner, goal
    start_joints: np.ndarray  # [7]
    goal_joints: np.ndarray  # [7]
    over: bool  # the via point is above the obstacle, not in front of it
    layout: Layout | None = None  # of a generated kitchen
    named: Mapping[str, np.ndarray] = field(default_factory=dict)  # an imported scene's places

    instruction = (
        "bring the hand to the target on the far side of the coffee machine without touching it"
    )
    cameras, actions, steps = CAMERA_NAMES, ActionSpace(), 18

    @property
    def start(self) -> np.ndarray:
        return self.route[0]

    @property
    def via(self) -> np.ndarray:
        return self.route[2]

    @property
    def goal(self) -> np.ndarray:
        return self.route[-1]

    def facts(self) -> list[dict[str, Any]]:
        place = dict(zip("xyz", self.goal.round(4).tolist(), strict=True))
        tolerance, none = {"value": TOLERANCE, "unit": "m"}, {"value": 0, "unit": "m"}
        return [
            {"kind": "at", "thing": HAND, "place": place, "tolerance": tolerance},
            {"kind": "no_contact", "object": OBSTACLE, "margin": none},
            {"kind": "no_contact", "object": KITCHEN, "margin": none},
        ]

    def places(self) -> Mapping[str, np.ndarray]:
        return {"target": self.goal, **self.named}

    def boxes(self, sim: Simulator) -> Mapping[str, Box]:
        return {OBSTACLE: sim.obstacle, **sim.scene.boxes}

    def state(self, sim: Simulator) -> State:
        clearances = {OBSTACLE: sim.clearance(), KITCHEN: sim.kitchen_clearance()}
        return State({HAND: sim.hand}, clearances)

    def touched(self, move: Move) -> Mapping[str, bool]:
        return {OBSTACLE: move.hit_obstacle, KITCHEN: move.hit_kitchen}

    def waypoints(self, path: str) -> np.ndarray:
        """The 16 points `[16, 3]` of the paper's "direct" or "via" path; the via point is 8th."""
        if one_of("path", path, ("direct", "via")) == "direct":
            return along(self.route[[0, -1]], np.arange(1, 17) / 16)
        # Equal steps along each leg, so that no move cuts a corner.
        return np.concatenate([np.linspace(a, b, 5)[1:] for a, b in pairwise(self.route)])

    def explore(self, sim: Simulator, rng: np.random.Generator) -> Iterator[Policy]:
        """From either end: into the obstacle and then at random; along the route and against it."""
        backwards, box = rng.random() < 0.5, sim.obstacle
        route = self.route[::-1] if backwards else self.route

        def intrude(step: int) -> np.ndarray:
            if step == 0:
                return (route[-1] - route[0]) * rng.uniform(0.05, 0.6) + rng.normal(0, 0.015, 3)
            return propose(rng, 1, 1)[0, 0]

        def wander(step: int) -> np.ndarray:
            choice = rng.random()
            if step < 2 or choice < 0.3:
                fraction = rng.uniform(step, step + 2, 1) / 7
                return along(route, fraction)[0] + rng.normal(0, 0.04, 3) - sim.hand
            if choice < 0.8:
                margin = np.array([0.06, 0.14, 0.06])
                return rng.uniform(box.low - margin * [1, 1, 0], box.high + margin) - sim.hand
            return propose(rng, 1, 1)[0, 0]

        for policy in (intrude, wander):
            sim.set_joints(self.goal_joints if backwards else self.start_joints)
            yield policy


def build(seed: int, archive: Path | None, change: str | None) -> tuple[Simulator, Reach]:
    """`change` is another obstacle's name, for a task of its own. Or it keeps the room and task,
    with the machine's "shape" swapped for one from training, or its "size" and place 1 cm off.
    """
    if change is not None:
        shapes = dict.fromkeys(shape for group in MACHINES.values() for shape in group)
        one_of("shape", change, [*shapes, OTHER_OBSTACLE, "shape", "size"])
    if archive:
        if change:
            raise OwpaError("only a generated kitchen has a machine that can be changed")
        sim = Simulator(load(archive))
        if task := archived_task(sim, seed):
            return sim, task
        raise OwpaError(f"the kitchen {archive} has no contact-free route round its obstacle")

    def built(layout: Layout) -> Simulator:
        return Simulator(furnish(layout, group_of(seed), stream(seed, "looks")))

    # Drawn once, so that redrawing an unsolvable layout cannot favour the open kitchens.
    overhead, lookalike = draw_overhead(stream(seed, "overhead")), change in ("shape", "size")
    for attempt in range(200):
        layout = draw_layout(stream(seed, "layout", attempt), group_of(seed), overhead)
        if change and not lookalike:
            layout = replace(layout, shape=change)
        sim = built(layout)
        if task := sample_task(sim, stream(seed, "task", attempt), tries=12):
            if change and lookalike:
                layout = mistaken(layout, change, stream(seed, "lookalike"))
                sim = built(layout)
            return sim, replace(task, layout=layout)
    raise OwpaError(f"kitchen {seed} has no solvable layout")


def archived_task(sim: Simulator, seed: int) -> Reach | None:
    """The task of a kitchen that cannot be drawn again, or None if it holds none."""
    for longest in (DISTANCE_BAND[1], WIDE_DISTANCE):
        if task := sample_task(sim, stream(seed, "task"), 400, longest):
            return replace(task, named=sim.scene.places)
    return None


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
    having("the simulator", sim, "hand", "move")
    moves = []
    for point in finite("points", points, "N", 3):
        for _ in range(1 + int(np.linalg.norm(point - sim.hand) // MAX_STEP)):
            moves.append(sim.move(point - sim.hand))
    return moves


def sample_task(
    sim: Simulator, rng: np.random.Generator, tries: int, longest: float = DISTANCE_BAND[1]
) -> Reach | None:
    """A task whose route the stepper has driven without contact, or None if none was found."""
    pairs = endpoint_pairs(sim.obstacle, HAND_HALF_WIDTH + FREE, rng, longest)
    reachable = (pair for pair in pairs if within_reach(pair))
    for _, pair in zip(range(tries), reachable, strict=False):
        start, goal = (_free_pose(sim, point) for point in pair)
        if start is None or goal is None:
            continue
        for over in (True, False):
            route = route_round(sim.obstacle, pair[0], pair[1], over)
            if within_reach(route) and _drivable(sim, start, route):
                sim.set_joints(start)
                return Reach(route, start, goal, over)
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
            if not within_reach(via) or _free_pose(sim, via, 0.0) is None:
                return "via point out of reach"
            if any(_free_pose(sim, point, 0.0) is None for point in pair):
                return "start or goal in contact"
            return "usable"
    return "no start and goal"


def traps(sim: Simulator, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Hand positions `[3]`, touching nothing, so near the base that the joint-limit guard trips.

    The arm is left at each.
    """
    for point in rng.uniform([0.05, -0.1, 1.0], [0.3, 0.1, 1.2], (300, 3)):
        if _free_pose(sim, point, 0.01) is not None and sim.joint_margin < 0.6 * GUARD_MARGIN:
            yield sim.hand


def within_reach(points: np.ndarray) -> bool:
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
