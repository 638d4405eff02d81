"""The side camera's fixed pose and intrinsics."""

import mujoco
import numpy as np

SIDE_POSITION = np.array([-0.5, 0.35, 1.75])
SIDE_QUATERNION = np.array([0.55623853, 0.29935253, -0.37678665, -0.6775092])  # wxyz
SIDE_FOV = 60.0  # vertical, degrees
ASPECT = 4 / 3
# A MuJoCo camera looks along its own -z, with y up.
_FOCAL = 1 / np.tan(np.radians(SIDE_FOV / 2))
_AXES = np.zeros((3, 3))
mujoco.mju_quat2Mat(_AXES.reshape(9), SIDE_QUATERNION / np.linalg.norm(SIDE_QUATERNION))
# `(point - SIDE_POSITION) @ SIDE_MATRIX` is depth × (x, y, 1), with x rightward and y downward,
# each from -1 to 1 across the image.
SIDE_MATRIX = _AXES * [_FOCAL / ASPECT, -_FOCAL, -1]
