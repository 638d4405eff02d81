"""Signed distance from the arm to the things around it."""

import mujoco
import numpy as np

FAR = 0.25  # clearances are capped here: nothing in the book depends on larger ones
_NUDGES = np.random.default_rng(0).normal(size=(12, 3)) * 3e-6 * np.arange(12)[:, None]


class Clearance:
    """The smallest distance between two sets of geoms; negative when they overlap."""

    def __init__(
        self, model: mujoco.MjModel, data: mujoco.MjData, arm: np.ndarray, fixed: np.ndarray
    ) -> None:
        self._model, self._data, self._arm, self.fixed = model, data, arm, fixed
        self._rotation = data.geom_xmat[fixed].reshape(-1, 3, 3).copy()
        self._centre = model.geom_aabb[fixed, :3] + np.einsum(
            "fi,fij->fj", data.geom_xpos[fixed], self._rotation
        )
        self._half = model.geom_aabb[fixed, 3:]
        self._radius = model.geom_rbound[arm, None]

    def __call__(self) -> float:
        # A bounding sphere against a bounding box can only underestimate a pair's distance, so
        # exact distances are needed only until that bound passes the best one found.
        local = self._data.geom_xpos[self._arm] @ self._rotation  # [fixed, arm, 3]
        outside = np.maximum(np.abs(local - self._centre[:, None]) - self._half[:, None], 0)
        bound = (np.linalg.norm(outside, axis=-1).T - self._radius).ravel()
        best = FAR
        for pair in np.argsort(bound):
            if bound[pair] >= best:
                break
            arm, fixed = divmod(pair, len(self.fixed))
            best = min(best, self._distance(self._arm[arm], self.fixed[fixed]))
        return best

    def _distance(self, arm: int, fixed: int) -> float:
        # MuJoCo can answer exactly zero for a separated pair, when its search
        # meets a degenerate simplex. Shifting the geom by some micrometres avoids that simplex.
        position = self._data.geom_xpos[arm]
        original = position.copy()
        for nudge in _NUDGES:
            position[:] = original + nudge
            if distance := mujoco.mj_geomDistance(self._model, self._data, arm, fixed, FAR, None):
                break
        position[:] = original
        return distance
