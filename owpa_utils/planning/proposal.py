"""The distribution from which RoboJEPA's planner draws its candidates."""

import numpy as np

from owpa_utils.sim.workspace import MAX_STEP, shorten

HORIZON = 5


def propose(
    rng: np.random.Generator,
    count: int,
    horizon: int = HORIZON,
    mean: np.ndarray | float = 0.0,
    spread: np.ndarray | float = MAX_STEP,
) -> np.ndarray:
    """Actions `[count, horizon, 3]`; the defaults give the first round's.

    It is not Gaussian: a radius and two angles are each uniform, which favours vertical moves.
    The first candidates are the same whatever `count` is.
    """
    radius, elevation, azimuth = np.moveaxis(rng.random((count, horizon, 3)), -1, 0)
    elevation, azimuth = 2 * np.pi * elevation, 2 * np.pi * azimuth
    level = np.cos(elevation)
    unit = np.stack([level * np.cos(azimuth), level * np.sin(azimuth), np.sin(elevation)], -1)
    return shorten(mean + spread * radius[..., None] * unit, MAX_STEP)
