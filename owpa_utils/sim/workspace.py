"""The limits that the task puts on every command. NumPy only, so that any layer may use it."""

import numpy as np

HOME = np.array([0.247, -0.004, 1.296])  # the hand at the home joint angles
REACH = 0.40  # targets are kept in a ball of this radius around HOME
MAX_STEP = 0.30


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
    path = np.empty(commands.shape)
    for step in range(commands.shape[-2]):
        path[..., step, :] = hand = target_of(hand, commands[..., step, :])
    return path


def along(corners: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Points `[N, 3]` at the given fractions of the length of a polyline `[K, 3]`."""
    length = np.r_[0, np.cumsum(np.linalg.norm(np.diff(corners, axis=0), axis=1))]
    return np.stack([np.interp(fractions * length[-1], length, axis) for axis in corners.T], 1)
