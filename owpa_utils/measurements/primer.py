"""What the primer shows: features as pictures, one prediction, and what lets a student replan."""

from typing import Any

import numpy as np
import torch

from owpa_utils.experiments.candidates import execute
from owpa_utils.experiments.tasks import goal_images
from owpa_utils.measurements.pictures import photograph
from owpa_utils.measurements.ranking import outcomes
from owpa_utils.measurements.references import FeaturesRef, KitchenRef, encode_poses
from owpa_utils.store.stages import stage
from owpa_utils.store.units import Unit


@stage(1, ["sim", "render", "encode"])
def first_move(kitchen: KitchenRef, features: FeaturesRef) -> Unit:
    """`features` `[3, camera, ...]`: at the start, after `action`, and at the goal."""
    room = kitchen.load()
    start, action = room.task.start_joints, room.task.route[1] - room.task.start
    room.sim.move(action)
    poses = np.array([start, room.sim.joints])
    encoded = torch.cat([encode_poses(room, features, poses), goal_images(room, features.load())])
    return {
        "rows": photograph(room, np.array([*poses, room.task.goal_joints]), quality=90),
        "features": encoded.half().cpu().numpy(),
        "action": action,
    }


def executed_plan(kitchen: KitchenRef, plan: np.ndarray) -> dict[str, Any]:
    """What happens when actions `[step, 3]` are executed from the start, without replanning."""
    room = kitchen.load()
    row = outcomes(room, execute(room.sim, plan[None])).iloc[0]
    return {
        "ends from the goal (cm)": 100 * row["distance"],
        "touched the obstacle": row["collided"],
        "touched anything else": row["hit_kitchen"],
    }
