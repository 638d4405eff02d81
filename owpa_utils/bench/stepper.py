"""Our stepper beside robosuite's operational-space controller: same kitchen, same moves."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from owpa_utils.errors import OwpaError
from owpa_utils.sim.kitchens import Kitchen, load_kitchen
from owpa_utils.sim.panda import MOUNT_HEIGHT
from owpa_utils.sim.stepper import MAX_TICKS, TOLERANCE, Simulator

BASELINE = Path(__file__).with_name("robosuite_baseline.py")
BASELINE_TIMESTEP = 0.002  # s


def compare_steppers(seeds: list[int], peers: Path) -> dict[str, float]:
    """CPU time for the legs of each task's route, with our physics step and with robosuite's."""
    python = peers / "robosuite" / "bin" / "python"
    if not python.is_file():
        raise OwpaError(f"robosuite is not in {peers}: `make peers` installs it there")
    ours, equal, tasks = [], [], []
    for seed in seeds:
        kitchen = load_kitchen(seed)
        tasks.append(_described(kitchen))
        ours += drive(kitchen.sim, kitchen)
        equal += drive(Simulator(kitchen.scene, timestep=BASELINE_TIMESTEP), kitchen)
    seconds, errors = np.array([ours, equal, _baseline(python, tasks)]).transpose(2, 0, 1)
    # A move that robosuite never finishes runs to its cap, which would flatter us.
    finished = (errors < TOLERANCE).all(axis=0)
    if not finished.any():
        raise OwpaError("no move was finished by both controllers: choose other seeds")
    ours_ms, equal_ms, theirs_ms = (1000 * seconds[:, finished].mean(axis=1)).tolist()
    return {
        "step_speedup": theirs_ms / ours_ms,
        "step_speedup_equal_steps": theirs_ms / equal_ms,
        "step_ms": ours_ms,
        "step_equal_steps_ms": equal_ms,
        "step_robosuite_ms": theirs_ms,
        "step_error_mm": 1000 * float(errors[:2, finished].max()),
        "step_moves": int(finished.sum()),
        "step_moves_tried": len(finished),
    }


def drive(sim: Simulator, kitchen: Kitchen) -> list[tuple[float, float]]:
    """CPU seconds, and metres left to go, for each leg of the task's route."""
    sim.set_joints(kitchen.task.start_joints)
    legs = []
    for corner in kitchen.task.route[1:]:
        start = time.process_time()
        reached = sim.move(corner - sim.hand).hand
        legs.append((time.process_time() - start, float(np.linalg.norm(reached - corner))))
    return legs


def _described(kitchen: Kitchen) -> dict[str, Any]:
    """The task, and the kitchen's solids as the attributes of MJCF geoms."""
    sim, geoms = kitchen.sim, []
    for geom in np.r_[sim.clearance.fixed, sim.kitchen_clearance.fixed]:
        quaternion = np.zeros(4)
        mujoco.mju_mat2Quat(quaternion, sim.data.geom_xmat[geom])
        place, size = sim.data.geom_xpos[geom], sim.model.geom_size[geom]
        numbers = {"pos": place, "quat": quaternion, "size": size}
        kind = mujoco.mjtGeom(sim.model.geom_type[geom]).name.removeprefix("mjGEOM_").lower()
        geoms.append(
            {"name": f"kitchen{geom}", "type": kind}
            | {key: " ".join(map(str, value)) for key, value in numbers.items()}
        )
    return {
        "geoms": geoms,
        "base": [0, 0, MOUNT_HEIGHT],
        "joints": kitchen.task.start_joints.tolist(),
        "route": np.asarray(kitchen.task.route).tolist(),
        "timestep": BASELINE_TIMESTEP,
        "tolerance": TOLERANCE,
        "max_ticks": MAX_TICKS,
    }


def _baseline(python: Path, tasks: list[dict[str, Any]]) -> list[list[float]]:
    with tempfile.TemporaryDirectory() as scratch:
        legs = Path(scratch, "legs.json")  # a file, because robosuite prints
        done = subprocess.run(
            [python.absolute(), "-I", BASELINE, legs],  # -I: none of our packages on its path
            input=json.dumps(tasks),
            capture_output=True,
            text=True,
            cwd=scratch,
            env=os.environ | {"MUJOCO_GL": "disable"},
        )
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
            raise OwpaError(f"the robosuite baseline failed ({cause}): run `make peers` again")
        return json.loads(legs.read_bytes())
