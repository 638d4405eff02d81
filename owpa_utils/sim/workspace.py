"""Where commands lead, within the limits that every task puts on them, and random commands."""

import numpy as np

from owpa_utils.errors import having, whole
from owpa_utils.sim.arrays import finite

HOME = np.array([0.247, -0.004, 1.296])  # the hand at the home joint angles
REACH = 0.40  # targets are kept in a ball of this radius around HOME
MAX_STEP = 0.30
HORIZON = 5  # steps in one of the paper's candidates


def shorten(vectors: np.ndarray, length: float) -> np.ndarray:
    """Vectors `[..., 3]`, with the longer ones cut to `length`."""
    norm = np.sqrt((vectors * vectors).sum(axis=-1, keepdims=True))
    return vectors * (length / np.maximum(norm, length))


def directions(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Unit vectors `[*shape, 3]`, uniform on the sphere."""
    vectors = rng.normal(size=(*shape, 3))
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def target_of(hand: np.ndarray, command: np.ndarray) -> np.ndarray:
    """Where a command `[..., 3]` sends an unobstructed hand `[..., 3]`."""
    return HOME + shorten(hand + shorten(command, MAX_STEP) - HOME, REACH)


def add_up(hand: np.ndarray, commands: np.ndarray) -> np.ndarray:
    """Positions `[..., H, 3]` after each of the commands `[..., H, 3]`, if nothing blocks them."""
    finite("the hand", hand, ..., 3)
    path, commands = np.empty(finite("commands", commands, ..., "H", 3).shape), np.asarray(commands)
    for step in range(commands.shape[-2]):
        path[..., step, :] = hand = target_of(hand, commands[..., step, :])
    return path


def along(corners: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Points `[N, 3]` at the given fractions of the length of a polyline `[K, 3]`."""
    length = np.r_[0, np.cumsum(np.linalg.norm(np.diff(corners, axis=0), axis=1))]
    return np.stack([np.interp(fractions * length[-1], length, axis) for axis in corners.T], 1)


def propose(
    rng: np.random.Generator,
    count: int,
    horizon: int = HORIZON,
    mean: np.ndarray | float = 0.0,
    spread: np.ndarray | float = MAX_STEP,
) -> np.ndarray:
    """RoboJEPA's random actions `[count, horizon, 3]`; the defaults give its first round's.

    It is not Gaussian: a radius and two angles are each uniform, which favours vertical moves.
    The first candidates are the same whatever `count` is.
    """
    shape = whole("count", count, 0, 10**8), whole("horizon", horizon, 1), 3
    radius, elevation, azimuth = np.moveaxis(having("rng", rng, "random").random(shape), -1, 0)
    elevation, azimuth = 2 * np.pi * elevation, 2 * np.pi * azimuth
    level = np.cos(elevation)
    unit = np.stack([level * np.cos(azimuth), level * np.sin(azimuth), np.sin(elevation)], -1)
    return shorten(mean + spread * radius[..., None] * unit, MAX_STEP)
