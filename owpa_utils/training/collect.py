"""Rollouts to learn from, with the simulator's facts about them."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from owpa_utils.errors import having, whole
from owpa_utils.sim.cameras import Size
from owpa_utils.sim.kitchens import Kitchen
from owpa_utils.sim.rollout import Rollout, execute
from owpa_utils.sim.seeds import TRAINING
from owpa_utils.sim.workspace import HOME, REACH, add_up, along, directions, propose, shorten

MOVES = 6  # in each rollout
FIELD_POINTS, _POOL = 320, 8000
Arrays = dict[str, np.ndarray]


def explore(kitchen: Kitchen, repeat: int = 0, moves: int = MOVES) -> list[Rollout]:
    """A rollout of each of the task's exploring policies, all from one start.

    Each `repeat` gives new ones in the same kitchen.
    """
    task, rollouts = having("the kitchen", kitchen, "task").task, []
    for policy in task.explore(kitchen.sim, kitchen.rng("rollouts", repeat)):
        rollouts.append(rollout := Rollout(kitchen))
        for step in range(whole("moves", moves, 1)):
            rollout.step(shorten(policy(step), task.actions.longest))
    return rollouts


def _frames(rollouts: list[Rollout]) -> Arrays:
    """Their shared first pose, then each one's others. `action` is the move that led to each."""
    actions = np.vstack([each.actions for each in rollouts])
    joints = np.vstack([rollouts[0].joints[0], *(each.joints[1:] for each in rollouts)])
    return {"joints": joints, "action": np.pad(actions, ((1, 0), (0, 0)))}


def labelled(kitchen: Kitchen, repeat: int = 0) -> Arrays:
    """One training set for reaching: 13 poses as `joints`, their `action`, and the probe's labels.

    `hand` and `clearance` are of each pose, and `box` bounds the obstacle. `field` `[N, 2]` holds
    the arm's clearances if its hand were at `points` `[N, 3]`.
    """
    frames, box = _frames(explore(kitchen, repeat)), kitchen.sim.obstacle
    points, poses = _poses()
    # Favour places where the hand is just clear of the obstacle, or near the route.
    beyond = np.maximum(np.abs(points - box.centre) - box.size / 2 - [0.02, 0.1, 0], 0)
    route = along(kitchen.task.route, np.linspace(0, 1, 12))
    off_route = np.linalg.norm(points[:, None] - route, axis=-1).min(axis=1)
    weight = 0.15 + np.exp(-np.linalg.norm(beyond, axis=1) / 0.06) + np.exp(-off_route / 0.08)
    rng = kitchen.rng("field", repeat)
    chosen = rng.choice(len(points), FIELD_POINTS, replace=False, p=weight / weight.sum())
    return frames | {
        "hand": kitchen.state(frames["joints"]).hand,
        "clearance": kitchen.sim.clearances(frames["joints"]),
        "box": np.array([box.low, box.high]),
        "points": points[chosen],
        "field": kitchen.sim.clearances(poses[chosen]),
    }


@cache
def _poses() -> tuple[np.ndarray, np.ndarray]:
    """Reachable hand positions `[N, 3]` across the workspace, and their joint angles `[N, 7]`."""
    # Every kitchen holds the same arm in the same frame, so any one of them will do.
    sim, rng = Kitchen(TRAINING[0]).sim, np.random.default_rng(0)
    points = HOME + directions(rng, _POOL) * REACH * rng.random((_POOL, 1)) ** (1 / 3)
    solved = [(point, sim.joints) for point in points if sim.place(point)]
    return np.array([point for point, _ in solved]), np.array([pose for _, pose in solved])


def favoured(kitchen: Kitchen, count: int, repeat: int = 0) -> Arrays:
    """`count` sequences of the kind that a planner favours, most of which meet the obstacle.

    They share a start, part of the way along the direct path.
    """
    sim, task, rng = kitchen.sim, kitchen.task, kitchen.rng("pushes", repeat)
    backwards = rng.random() < 0.5
    start, goal = task.route[[-1, 0] if backwards else [0, -1]]
    sim.set_joints(task.goal_joints if backwards else task.start_joints)
    for share in np.arange(rng.integers(4) + 1) / 4:
        sim.move(start + share * (goal - start) - sim.hand)
    drawn = propose(rng, 3 * count)
    best = np.linalg.norm(add_up(sim.hand, drawn)[:, -1] - goal, axis=1).argsort()[:count]
    return _frames([execute(kitchen, actions) for actions in drawn[best]])


def episodes(kitchen: Kitchen, repeats: int, moves: int, size: Size) -> Iterator[dict[str, Any]]:
    """Exploring rollouts, as `write_dataset` takes them. A row's action follows its frames."""
    for rollout in (each for repeat in range(repeats) for each in explore(kitchen, repeat, moves)):
        joints = rollout.joints[:-1]
        state, frames = kitchen.state(joints), kitchen.frames(joints, size)
        truth = {
            f"{n}_{axis}": p[:, i]
            for n, p in state.positions.items()
            for i, axis in enumerate("xyz")
        }
        truth |= {f"{name}_heading": values for name, values in state.headings.items()}
        truth |= {f"{name}_clearance": values for name, values in state.clearances.items()}
        columns = {
            "action": (rollout.actions, ["dx", "dy", "dz"][: kitchen.task.actions.size]),
            "observation.state": (joints[:, :7], [f"joint{number}" for number in range(1, 8)]),
            "observation.environment_state": (np.column_stack(list(truth.values())), list(truth)),
        }
        yield {
            "task": "explore the kitchen with random moves",
            "seed": kitchen.seed,
            "frames": dict(zip(kitchen.task.cameras, frames.swapaxes(0, 1), strict=True)),
            "columns": {name: (a.astype(np.float32), names) for name, (a, names) in columns.items()}
            | {"next.contact": (rollout.touched()[:, None], ["contact"])},
        }
