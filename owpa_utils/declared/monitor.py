"""Checks that the hand moved as commanded. It sees commands and the robot's own position only.

Arrays hold sequences of moves: `commands` is `[..., step, 3]`, and `hands` is `[..., step + 1, 3]`
with the position before the first move included.
"""

from dataclasses import dataclass

import numpy as np

from owpa_utils.sim.workspace import target_of

SHORTEST = 0.05  # metres: shorter commands are not judged
DIAGNOSES = ("healthy", "blocked", "stuck", "drift", "guard", "reversed", "half_gain")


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

    def diagnose(
        self, commands: np.ndarray, hands: np.ndarray, strained: np.ndarray, near_limit: np.ndarray
    ) -> str:
        """The simplest account of one sequence. `near_limit` is about the joints."""
        events = self.events(commands, hands, strained)
        if not events.any():
            return "healthy"
        since = slice(int(events.argmax()), None)
        before, moved, sent = hands[:-1][since], np.diff(hands, axis=0)[since], commands[since]
        tolerance, still = 2 * max(self.free), np.zeros(3)

        def explains(attempted: np.ndarray) -> bool:
            miss = np.linalg.norm(target_of(before, attempted) - before - moved, axis=1)
            return bool((miss < tolerance).any() and ((miss < tolerance) | strained[since]).all())

        halted = np.linalg.norm(moved[1:], axis=1) < 0.01 + tolerance
        accounts = {
            "guard": near_limit[since].all() and halted.all() and not explains(still),
            "stuck": explains(still),
            "half_gain": explains(sent / 2),
            "reversed": any(explains(sent * (1 - 2 * axis)) for axis in np.eye(3)),
            "drift": len(moved) > 1 and explains(moved[0]),
        }
        # A wall stops some moves and lets others through, which none of the faults does.
        return next((name for name, fits in accounts.items() if fits), "blocked")
