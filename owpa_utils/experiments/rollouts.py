"""Random rollouts in one kitchen, and clearance labels: the raw material for training."""

from functools import cache

import numpy as np

from owpa_utils.experiments.candidates import execute
from owpa_utils.planning.proposal import propose
from owpa_utils.sim.kitchens import Kitchen, load_kitchen
from owpa_utils.sim.seeds import TRAINING
from owpa_utils.sim.workspace import HOME, MAX_STEP, REACH, add_up, along, directions, shorten

BRANCH = 6  # moves in each of the two rollouts
FIELD_POINTS = 320
_POOL = 8000


def roll_out(kitchen: Kitchen, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Two rollouts from one end of the task: 1 + 2 × `BRANCH` frames, the shared one first.

    The first heads into the obstacle, then follows the planner's proposal. The second explores
    along the route and against the obstacle. `action` is the move that led to each frame.
    """
    sim, task = kitchen.sim, kitchen.task
    backwards = rng.random() < 0.5
    route = task.route[::-1] if backwards else task.route
    sim.set_joints(task.goal_joints if backwards else task.start_joints)
    root = sim.snapshot()

    def record(action: np.ndarray) -> tuple[np.ndarray, ...]:
        return action, sim.joints, sim.hand, np.array([sim.clearance(), sim.kitchen_clearance()])

    def explore(step: int) -> np.ndarray:
        choice, box = rng.random(), sim.obstacle
        if step < 2 or choice < 0.3:
            fraction = rng.uniform(step, step + 2, 1) / (BRANCH + 1)
            return along(route, fraction)[0] + rng.normal(0, 0.04, 3) - sim.hand
        if choice < 0.8:
            margin = np.array([0.06, 0.14, 0.06])
            return rng.uniform(box.low - margin * [1, 1, 0], box.high + margin) - sim.hand
        return propose(rng, 1, 1)[0, 0]

    def intrude(step: int) -> np.ndarray:
        if step == 0:
            return (route[-1] - route[0]) * rng.uniform(0.05, 0.6) + rng.normal(0, 0.015, 3)
        return propose(rng, 1, 1)[0, 0]

    frames = [record(np.zeros(3))]
    for policy in (intrude, explore):
        sim.restore(root)
        for step in range(BRANCH):
            action = shorten(policy(step), MAX_STEP)
            sim.move(action)
            frames.append(record(action))
    columns = (np.array(column) for column in zip(*frames, strict=True))
    return dict(zip(("action", "joints", "hand", "clearance"), columns, strict=True))


def push(kitchen: Kitchen, rng: np.random.Generator, count: int) -> dict[str, np.ndarray]:
    """`count` sequences of the kind that a planner favours, most of which meet the obstacle.

    They share a start, part of the way along the direct path. Its frame is the first of
    1 + `count` × `HORIZON`, and `action` is the move that led to each frame.
    """
    sim, task = kitchen.sim, kitchen.task
    backwards = rng.random() < 0.5
    start, goal = task.route[[-1, 0] if backwards else [0, -1]]
    sim.set_joints(task.goal_joints if backwards else task.start_joints)
    for share in np.arange(rng.integers(4) + 1) / 4:
        sim.move(start + share * (goal - start) - sim.hand)
    drawn = propose(rng, 3 * count)
    actions = drawn[np.linalg.norm(add_up(sim.hand, drawn)[:, -1] - goal, axis=1).argsort()[:count]]
    joints = np.vstack([sim.joints, *execute(sim, actions)["joints"]])
    return {"joints": joints, "action": np.vstack([np.zeros(3), *actions])}


def label_field(kitchen: Kitchen, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """The arm's clearances `[N, 2]` (obstacle, kitchen) if its hand were at `points` `[N, 3]`."""
    sim, box = kitchen.sim, kitchen.sim.obstacle
    points, poses = _poses()
    # Favour places where the hand is just clear of the obstacle, or near the route.
    gap = np.linalg.norm(
        np.maximum(np.abs(points - box.centre) - box.size / 2 - [0.02, 0.1, 0], 0), axis=1
    )
    route = along(kitchen.task.route, np.linspace(0, 1, 12))
    off_route = np.linalg.norm(points[:, None] - route, axis=-1).min(axis=1)
    weight = 0.15 + np.exp(-gap / 0.06) + np.exp(-off_route / 0.08)
    chosen = rng.choice(len(points), FIELD_POINTS, replace=False, p=weight / weight.sum())
    return {"points": points[chosen], "field": sim.clearances(poses[chosen])}


@cache
def _poses() -> tuple[np.ndarray, np.ndarray]:
    """Reachable hand positions `[N, 3]` across the workspace, and their joint angles `[N, 7]`."""
    # Every kitchen holds the same arm in the same frame, so any one of them will do.
    sim, rng = load_kitchen(TRAINING[0]).sim, np.random.default_rng(0)
    points = HOME + directions(rng, _POOL) * REACH * rng.random((_POOL, 1)) ** (1 / 3)
    solved = [(point, sim.joints) for point in points if sim.place(point)]
    return np.array([point for point, _ in solved]), np.array([pose for _, pose in solved])
