"""Where a healthy hand can go, learned from its own moves. Metres, in the robot's base frame."""

from dataclasses import dataclass

import numpy as np
lazy from scipy.optimize import least_squares

from owpa_utils.sim.workspace import shorten

Ball = tuple[float, float, float, float]  # centre and radius
SIDES = np.array([1, -1, -1])  # the hand stays inside the first ball, and outside the others
# Where the fit starts: an arm this long, and two hollows near its base.
_GUESS = ((0.1, 0.0, 0.75, 0.8), (0.1, 0.0, 0.75, 0.3), (-0.1, 0.0, 1.0, 0.25))


@dataclass(frozen=True)
class Envelope:
    """A joint at its limit confines the hand to a sphere. Three limits matter to this arm: the
    elbow straight, the elbow folded, and the shoulder leaning back.
    """

    balls: tuple[Ball, ...]

    @classmethod
    def fit(cls, starts: np.ndarray, targets: np.ndarray, ends: np.ndarray) -> Envelope:
        """From healthy moves `[N, 3]` that touched nothing."""
        short = np.linalg.norm(ends - targets, axis=1) > 0.005

        def made(numbers: np.ndarray) -> Envelope:
            return cls(tuple(map(tuple, numbers.reshape(-1, 4).tolist())))

        def misses(numbers: np.ndarray) -> np.ndarray:
            return (made(numbers).end(starts[short], targets[short]) - ends[short]).ravel()

        fit = least_squares(misses, np.ravel(_GUESS), loss="soft_l1", f_scale=0.003)
        return made(fit.x.round(4))

    def end(self, start: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Where a hand `[..., 3]` stops: it heads for its target, and slides along any limit."""
        hand = start
        for _ in range(40):
            hand = hand + shorten(0.5 * (target - hand), 0.02)
            for side, (*centre, radius) in zip(SIDES, self.balls, strict=True):
                length = np.linalg.norm(hand - centre, axis=-1, keepdims=True)
                on_surface = centre + (hand - centre) * radius / length
                hand = np.where(side * (length - radius) > 0, on_surface, hand)
        return hand

    def room(self, points: np.ndarray) -> np.ndarray:
        """From points `[..., 3]` to each limit `[..., ball]`; below zero beyond it."""
        balls = np.array(self.balls)
        lengths = np.linalg.norm(points[..., None, :] - balls[:, :3], axis=-1)
        return SIDES * (balls[:, 3] - lengths)
