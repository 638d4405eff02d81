"""Checks that the hand moved as commanded. It sees commands and the robot's own position only.

Arrays hold sequences of moves: `commands` is `[..., step, 3]`, and `hands` is `[..., step + 1, 3]`
with the position before the first move included.
"""

from dataclasses import dataclass

import numpy as np

from owpa_utils.sim.workspace import target_of

SHORTEST = 0.05  # metres: shorter commands are not judged


def paper_rule(commands: np.ndarray, hands: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether each sequence is judged, and whether it moved under 20% of what was commanded."""
    commanded = np.linalg.norm(commands.sum(axis=-2), axis=-1)
    moved = np.linalg.norm(hands[..., -1, :] - hands[..., 0, :], axis=-1)
    judged = commanded >= SHORTEST
    return judged, judged & (moved < 0.2 * commanded)


def expected_moves(commands: np.ndarray, hands: np.ndarray) -> np.ndarray:
    return target_of(hands[..., :-1, :], commands) - hands[..., :-1, :]


def deviations(commands: np.ndarray, hands: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which moves are judged `[..., step]`, and their errors `[..., step, 2]` in metres: off the
    commanded line (direction), and along it (size).
    """
    expected, moved = expected_moves(commands, hands), np.diff(hands, axis=-2)
    length = np.linalg.norm(expected, axis=-1)
    heading = expected / np.maximum(length, 1e-9)[..., None]
    along = (moved * heading).sum(axis=-1)
    off = np.linalg.norm(moved - along[..., None] * heading, axis=-1)
    return length >= SHORTEST, np.stack([off, np.abs(along - length)], axis=-1)


@dataclass(frozen=True)
class Monitor:
    """Limits on (direction, size) errors in metres: for an ordinary move, and for a `strained` one,
    in which the arm is at the end of its own reach and even a healthy one falls short.
    """

    free: tuple[float, float]
    strained: tuple[float, float]

    @classmethod
    def calibrate(
        cls, commands: np.ndarray, hands: np.ndarray, strained: np.ndarray, alarm_rate: float
    ) -> "Monitor":
        """From healthy sequences `[N, step, ...]`, of which about `alarm_rate` may raise events."""
        judged, errors = deviations(commands, hands)
        worst = [
            np.where((judged & kind)[..., None], errors, 0).max(axis=1)
            for kind in (~strained, strained)
        ]
        # Four limits share the rate. None may near the controller's 1 mm.
        limits = np.maximum(np.quantile(worst, 1 - alarm_rate / 4, axis=1), 0.002).round(4).tolist()
        return cls(tuple(limits[0]), tuple(limits[1]))

    def events(self, commands: np.ndarray, hands: np.ndarray, strained: np.ndarray) -> np.ndarray:
        """Which moves `[..., step]` went the wrong way, or the wrong distance."""
        judged, errors = deviations(commands, hands)
        limits = np.where(strained[..., None], self.strained, self.free)
        return judged & (errors > limits).any(axis=-1)
