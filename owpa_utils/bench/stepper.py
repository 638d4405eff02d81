"""Our stepper beside robosuite's operational-space controller: same kitchen, same moves."""

import logging
import time
import xml.etree.ElementTree as ET
from typing import Any

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from owpa_utils.sim.kitchens import Kitchen, load_kitchen
from owpa_utils.sim.panda import MOUNT_HEIGHT
from owpa_utils.sim.stepper import MAX_TICKS, TOLERANCE

OSC_RANGE = (0.05, 0.5)  # metres and radians that robosuite reads from an input of 1


def compare_steppers(seeds: list[int]) -> dict[str, float]:
    """CPU seconds for the legs of each task's route, counting moves that both finish."""
    ours, theirs, errors, legs = [], [], [], 0
    for seed in seeds:
        kitchen = load_kitchen(seed)
        env = _robosuite_env(kitchen)
        _osc_move(env, kitchen.task.start)  # lets numba compile before the clock starts
        for corner in kitchen.task.route[1:]:
            start = time.process_time()
            reached = kitchen.sim.move(corner - kitchen.sim.hand).hand
            middle = time.process_time()
            error = [np.linalg.norm(end - corner) for end in (reached, _osc_move(env, corner))]
            legs += 1
            # A move that robosuite never finishes runs to its cap, which would flatter us.
            if max(error) < TOLERANCE:
                ours.append(middle - start)
                theirs.append(time.process_time() - middle)
                errors.append(error[0])
        env.close()
    return {
        "step_speedup": sum(theirs) / sum(ours),
        "step_ms": 1000 * float(np.mean(ours)),
        "step_robosuite_ms": 1000 * float(np.mean(theirs)),
        "step_error_mm": 1000 * float(np.max(errors)),
        "step_moves": len(ours),
        "step_moves_tried": legs,
    }


def _osc_move(env: Any, target: np.ndarray) -> np.ndarray:
    """Upstream's loop without its 2 cm cap, which would halve the baseline's speed."""
    data, site = env.sim.data, env.robots[0].eef_site_id["right"]
    for _ in range(MAX_TICKS):
        turn = Rotation.from_matrix(env.upright @ data.site_xmat[site].reshape(3, 3).T).as_rotvec()
        error = target - data.site_xpos[site]
        env.step(np.clip([*error / OSC_RANGE[0], *turn / OSC_RANGE[1], -1], -1, 1))
        if np.linalg.norm(target - data.site_xpos[site]) < TOLERANCE:
            break
    return data.site_xpos[site].copy()


def _robosuite_env(kitchen: Kitchen) -> Any:
    logging.disable(logging.WARNING)  # robosuite warns on import about parts we do not use
    from robosuite.environments.manipulation.manipulation_env import ManipulationEnv
    from robosuite.models.arenas import EmptyArena
    from robosuite.models.tasks import ManipulationTask

    model, data = kitchen.sim.model, kitchen.sim.data
    arena = EmptyArena()
    for geom in np.r_[kitchen.sim.clearance.fixed, kitchen.sim.kitchen_clearance.fixed]:
        quaternion = np.zeros(4)
        mujoco.mju_mat2Quat(quaternion, data.geom_xmat[geom])
        numbers = {"pos": data.geom_xpos[geom], "quat": quaternion, "size": model.geom_size[geom]}
        ET.SubElement(
            arena.worldbody,
            "geom",
            {key: " ".join(map(str, value)) for key, value in numbers.items()},
            name=f"kitchen{geom}",
            type=mujoco.mjtGeom(model.geom_type[geom]).name.removeprefix("mjGEOM_").lower(),
        )

    class Reach(ManipulationEnv):
        def _load_model(self) -> None:
            super()._load_model()
            self.robots[0].robot_model.set_base_xpos([0, 0, MOUNT_HEIGHT])
            self.robots[0].init_qpos = kitchen.task.start_joints
            self.model = ManipulationTask(arena, [self.robots[0].robot_model], [])

        def reward(self, action: Any) -> float:
            return 0.0

    env = Reach(
        robots="Panda",
        base_types="NullMount",
        initialization_noise=None,
        has_offscreen_renderer=False,
        use_camera_obs=False,
        ignore_done=True,
    )
    env.reset()
    logging.disable(logging.NOTSET)
    env.upright = env.sim.data.site_xmat[env.robots[0].eef_site_id["right"]].reshape(3, 3).copy()
    return env
