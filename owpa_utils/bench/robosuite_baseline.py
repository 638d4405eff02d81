"""Drives routes with robosuite's operational-space controller, for `stepper.py`.

A script for the peers' Python 3.14 and MuJoCo 3.9, so it imports nothing of ours. It reads tasks
as JSON on standard input, and writes each leg's CPU seconds and error to the file that it is given.
"""

import json
import sys
import time
import xml.etree.ElementTree as ET
from pathlib import Path
from typing import Any

import numpy as np
from robosuite.environments.manipulation.manipulation_env import ManipulationEnv
from robosuite.models.arenas import EmptyArena
from robosuite.models.tasks import ManipulationTask
from scipy.spatial.transform import Rotation

OSC_RANGE = (0.05, 0.5)  # metres and radians that robosuite reads from an input of 1


class Reach(ManipulationEnv):
    def __init__(self, task: dict[str, Any]) -> None:
        self.task = task
        super().__init__(
            robots="Panda",
            base_types="NullMount",
            initialization_noise=None,
            has_offscreen_renderer=False,
            use_camera_obs=False,
            ignore_done=True,
        )
        self.reset()
        if not self.sim.model.opt.timestep == self.model_timestep == task["timestep"]:
            sys.exit(f"robosuite's physics step is not {task['timestep']} s")
        self.site = self.robots[0].eef_site_id["right"]
        self.upright = self.sim.data.site_xmat[self.site].reshape(3, 3).copy()

    def _load_model(self) -> None:
        super()._load_model()
        arena, robot = EmptyArena(), self.robots[0]
        for geom in self.task["geoms"]:
            ET.SubElement(arena.worldbody, "geom", geom)
        robot.robot_model.set_base_xpos(self.task["base"])
        robot.init_qpos = np.array(self.task["joints"])
        self.model = ManipulationTask(arena, [robot.robot_model], [])

    def reward(self, action: Any) -> float:
        return 0.0

    def move(self, target: np.ndarray) -> tuple[float, float]:
        """Upstream's loop without its 2 cm cap, which would halve the baseline's speed."""
        data, start = self.sim.data, time.process_time()
        for _ in range(self.task["max_ticks"]):
            facing = data.site_xmat[self.site].reshape(3, 3)
            turn = Rotation.from_matrix(self.upright @ facing.T).as_rotvec()
            error = target - data.site_xpos[self.site]
            self.step(np.clip([*error / OSC_RANGE[0], *turn / OSC_RANGE[1], -1], -1, 1))
            left = float(np.linalg.norm(target - data.site_xpos[self.site]))
            if left < self.task["tolerance"]:
                break
        return time.process_time() - start, left


def main() -> None:
    legs = []
    for task in json.load(sys.stdin):
        env = Reach(task)
        # The route begins where the hand is. That move is not counted: it lets numba compile.
        legs += [env.move(corner) for corner in np.array(task["route"])][1:]
        env.close()
    Path(sys.argv[1]).write_text(json.dumps(legs))


if __name__ == "__main__":
    main()
