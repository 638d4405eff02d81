"""Drives the paper's two paths: straight to the goal, and by way of the via point."""

from itertools import pairwise

import numpy as np
import pandas as pd

from owpa_utils.sim.kitchens import Kitchen
from owpa_utils.sim.workspace import along

STEPS = 16  # moves along a path; the via point is reached after half of them
JOINTS = [f"joint{number}" for number in range(1, 8)]
XYZ = ["x", "y", "z"]


def waypoints(kitchen: Kitchen, path: str) -> np.ndarray:
    """The points `[STEPS, 3]` at which the hand is aimed in turn."""
    route = kitchen.task.route
    if path == "direct":
        return along(route[[0, -1]], np.arange(1, STEPS + 1) / STEPS)
    # Equal steps along each leg, so that no move cuts a corner.
    legs = [np.linspace(a, b, STEPS // 4 + 1)[1:] for a, b in pairwise(route)]
    return np.concatenate(legs)


def drive(kitchen: Kitchen, path: str, steps: int = STEPS) -> pd.DataFrame:
    """One row for the start and one after each move. The arm is left at the last of them."""
    kitchen.reset()
    sim, task, rows = kitchen.sim, kitchen.task, []
    for step, point in enumerate([None, *waypoints(kitchen, path)[:steps]]):
        command = np.zeros(3) if point is None else point - sim.hand
        move = None if point is None else sim.move(command)
        rows.append(
            {
                "seed": kitchen.seed,
                "path": path,
                "step": step,
                "hand_to_goal": np.linalg.norm(sim.hand - task.goal),
                "clearance": sim.clearance(),
                "contact": bool(move and move.hit_obstacle),
                "joints_from_goal": np.abs(sim.joints - task.goal_joints).max(),
                **dict(zip(XYZ, sim.hand, strict=True)),
                **dict(zip(["dx", "dy", "dz"], command, strict=True)),
                **dict(zip(JOINTS, sim.joints, strict=True)),
            }
        )
    return pd.DataFrame(rows)
