"""A stricter monitor, which knows how far the arm can stretch, and which names the fault."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import least_squares

from owpa_utils.declared.monitor import SHORTEST, expected_moves
from owpa_utils.sim.workspace import shorten, target_of

REGIMES = ("ordinary", "stretched", "folded")
ERRORS = ("off its line", "short", "long")
EDGE = 0.04  # metres: a target this near the end of the arm's reach counts as stretched


@dataclass(frozen=True)
class Moves:
    """What the monitor may see of sequences `[...]`. The flags come from the joint angles."""

    commands: np.ndarray  # [..., step, 3]
    hands: np.ndarray  # [..., step + 1, 3]
    strained: np.ndarray  # [..., step]: a joint met its limit, or the elbow was straight
    near_limit: np.ndarray  # [..., step]: a joint ended near its limit


@dataclass(frozen=True)
class ReachMonitor:
    sphere: np.ndarray  # [4]: centre and radius of the furthest places that the hand can reach
    limits: np.ndarray  # [regime, error], metres

    @classmethod
    def calibrate(cls, healthy: Moves, alarm_rate: float) -> "ReachMonitor":
        """From healthy sequences `[N]`, of which at most `alarm_rate` may raise events."""
        missed = expected_moves(healthy.commands, healthy.hands) - np.diff(healthy.hands, axis=1)
        stretched = (
            healthy.strained & ~healthy.near_limit & (np.linalg.norm(missed, axis=-1) > 0.03)
        )
        ends = healthy.hands[:, 1:][stretched]
        fit = least_squares(
            lambda sphere: np.linalg.norm(ends - sphere[:3], axis=1) - sphere[3],
            [0, 0, 1, 0.7],
            loss="soft_l1",
            f_scale=0.003,
        )
        monitor = cls(fit.x, np.zeros((3, 3)))
        judged, regime, errors = monitor.errors(healthy)
        worst = [np.where((judged & (regime == r))[..., None], errors, 0).max(1) for r in range(3)]
        # Nine limits share the rate. None may near the controller's 1 mm.
        limits = np.quantile(worst, 1 - alarm_rate / 9, axis=1)
        return replace(monitor, limits=np.maximum(limits, 0.002))

    def errors(self, moves: Moves) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each move: whether it is judged, its regime, and its errors `[..., step, 3]`."""
        before, centre, radius = moves.hands[..., :-1, :], self.sphere[:3], self.sphere[3]
        target = target_of(before, moves.commands)
        stretched = np.linalg.norm(target - centre, axis=-1) > radius - EDGE
        regime = np.where(stretched, 1, 2 * (moves.strained & moves.near_limit))
        # A healthy hand goes to the nearest point to its target that it can reach.
        expected = centre + shorten(target - centre, radius) - before
        length, moved = np.linalg.norm(expected, axis=-1), np.diff(moves.hands, axis=-2)
        heading = expected / np.maximum(length, 1e-9)[..., None]
        along = (moved * heading).sum(axis=-1)
        off = np.linalg.norm(moved - along[..., None] * heading, axis=-1)
        judged = np.linalg.norm(target - before, axis=-1) >= SHORTEST
        return judged, regime, np.stack([off, length - along, along - length], axis=-1)

    def events(self, moves: Moves) -> np.ndarray:
        judged, regime, errors = self.errors(moves)
        return judged & (errors > self.limits[regime]).any(axis=-1)

    def diagnose(self, moves: Moves) -> str:
        """The simplest account of one sequence, from its first event on."""
        events = self.events(moves)
        if not events.any():
            return "healthy"
        since = slice(int(events.argmax()), None)
        before, sent = moves.hands[:-1][since], moves.commands[since]
        moved, tolerance = np.diff(moves.hands, axis=0)[since], 2 * self.limits[0].max()

        def explains(attempted: np.ndarray) -> bool:
            fits = np.linalg.norm(target_of(before, attempted) - before - moved, axis=1) < tolerance
            return bool(fits.any() and (fits | moves.strained[since]).all())

        halted = len(moved) > 1 and (np.linalg.norm(moved[1:], axis=1) < 0.01).all()
        accounts = {
            "guard": halted and moves.near_limit[since].all(),
            "stuck": explains(np.zeros(3)),
            "half_gain": explains(sent / 2),
            "reversed": any(explains(sent * (1 - 2 * axis)) for axis in np.eye(3)),
            "drift": len(moved) > 1 and np.linalg.norm(moved[1] - moved[0]) < tolerance,
        }
        # A wall stops some moves and lets others through, which none of the faults does.
        return next((name for name, fits in accounts.items() if fits), "blocked")
