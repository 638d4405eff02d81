"""The side camera's fixed pose, and where a point appears in its image. NumPy and SciPy only."""

import numpy as np
from scipy.spatial.transform import Rotation

SIDE_POSITION = np.array([-0.5, 0.35, 1.75])
SIDE_QUATERNION = np.array([0.55623853, 0.29935253, -0.37678665, -0.6775092])  # wxyz
SIDE_FOV = 60.0  # vertical, degrees
ASPECT = 4 / 3
_AXES = Rotation.from_quat(SIDE_QUATERNION, scalar_first=True).as_matrix()


def side_view(points: np.ndarray) -> np.ndarray:
    """Points `[..., 3]` to `[..., 2]`: x rightward and y downward, -1 to 1 across the image."""
    local = (points - SIDE_POSITION) @ _AXES  # a MuJoCo camera looks along its own -z, y up
    return local[..., :2] / -local[..., 2:] / np.tan(np.radians(SIDE_FOV / 2)) / [ASPECT, -1]
