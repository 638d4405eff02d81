"""Checks that the hand moved as commanded. It sees commands and the robot's own position only."""

import json
from dataclasses import dataclass

import numpy as np

from owpa_utils.declared.envelope import Envelope
from owpa_utils.errors import OwpaError
from owpa_utils.locations import DATA
from owpa_utils.sim.workspace import target_of

SHORTEST = 0.05  # metres: shorter commands are not judged
REGIMES = ("ordinary", "stretched", "folded")
ERRORS = ("off its line", "short", "long")
# Chosen on validation kitchens. A target this near a limit of the arm is in that limit's regime.
STRETCHED, FOLDED = 0.06, 0.02  # metres
LEAST_LIMIT = 0.002  # metres: the controller itself stops up to 1 mm from its target


@dataclass(frozen=True)
class Moves:
    """What the monitor may see of sequences `[...]`, in metres."""

    commands: np.ndarray  # [..., step, 3]
    hands: np.ndarray  # [..., step + 1, 3], from before the first move
    strained: np.ndarray  # [..., step]: the joint angles show a limit met, or a straight elbow

    @property
    def starts(self) -> np.ndarray:
        """The hand before each move, `[..., step, 3]`."""
        return self.hands[..., :-1, :]

    @property
    def targets(self) -> np.ndarray:
        """Where each command sends an unobstructed hand, `[..., step, 3]`."""
        return target_of(self.starts, self.commands)

    @property
    def moved(self) -> np.ndarray:
        """How far the hand really went, `[..., step, 3]`."""
        return np.diff(self.hands, axis=-2)

    @property
    def judged(self) -> np.ndarray:
        """Which moves `[..., step]` are long enough to judge."""
        return np.linalg.norm(self.targets - self.starts, axis=-1) >= SHORTEST


def deviations(expected: np.ndarray, moved: np.ndarray) -> np.ndarray:
    """For moves `[..., 3]`: how far each ended off the expected line, short, and long."""
    length = np.linalg.norm(expected, axis=-1)
    heading = expected / np.maximum(length, 1e-9)[..., None]
    along = (moved * heading).sum(axis=-1)
    off = np.linalg.norm(moved - along[..., None] * heading, axis=-1)
    return np.stack([off, length - along, along - length], axis=-1)


@dataclass(frozen=True)
class Monitor:
    """Judges each move on its direction and size, allowing for the limits of the arm's reach."""

    envelope: Envelope
    limits: tuple[tuple[float, ...], ...]  # [regime, error], metres

    @classmethod
    def calibrate(cls, envelope: Envelope, healthy: Moves, alarm_rate: float) -> Monitor:
        """From healthy sequences `[N]`, of which about `alarm_rate` may raise an event."""
        errors, regime, give = cls(envelope, ()).errors(healthy)
        errors = errors / give * healthy.judged[..., None]
        if not healthy.judged.any():
            raise OwpaError(f"calibrating needs moves of at least {SHORTEST} m")
        # A regime that no move met is given the errors of all of them.
        met = (healthy.judged & (regime == r) for r in range(3))
        samples = (errors[moves if moves.any() else healthy.judged] for moves in met)
        typical = np.array([np.quantile(each, 0.99, axis=0) for each in samples]).clip(LEAST_LIMIT)
        # One factor widens all nine limits, so the rate is that of whole sequences.
        factor = np.quantile((errors / typical[regime]).max(axis=(1, 2)), 1 - alarm_rate)
        return cls(envelope, tuple(map(tuple, (max(factor, 1) * typical).round(4).tolist())))

    def errors(self, moves: Moves) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Errors `[..., step, 3]`, each move's regime, and the factor that its limits get."""
        starts, targets, strained = moves.starts, moves.targets, moves.strained
        ends = targets.copy()
        if strained.any():
            ends[strained] = self.envelope.end(starts[strained], targets[strained])
        room = self.envelope.room(targets)
        stretch, fold = room[..., 0], room[..., 1:].min(axis=-1)
        regime = np.select([stretch < STRETCHED, strained & (fold < FOLDED)], [1, 2], 0)
        # The harder a folded arm is pressed into its limit, the less sure is where it slides to.
        give = np.where(regime == 2, 0.5 + (-fold).clip(0) / 0.06, 1)
        return deviations(ends - starts, moves.moved), regime, give[..., None]

    def events(self, moves: Moves) -> np.ndarray:
        """Which moves `[..., step]` went the wrong way, or the wrong distance."""
        errors, regime, give = self.errors(moves)
        return moves.judged & (errors > give * np.array(self.limits)[regime]).any(axis=-1)

    def report(self, move: Moves) -> str:
        """In words, what was wrong with a sequence of one move; empty if nothing was."""
        if not self.events(move)[0]:
            return ""
        off, short, long = 1000 * self.errors(move)[0][0]
        size = f"{short:.0f} mm short" if short > long else f"{long:.0f} mm too far"
        return f"the hand ended {size}, and {off:.0f} mm off its line"

    def diagnose(self, moves: Moves, near_limit: np.ndarray) -> str:
        """The simplest account of one sequence, from its first event on. `near_limit` `[step]`
        says after which moves a joint was near its limit.
        """
        events = self.events(moves)
        if not events.any():
            return "healthy"
        since = slice(int(events.argmax()), None)
        starts, sent, moved = moves.starts[since], moves.commands[since], moves.moved[since]
        tolerance = 2 * max(self.limits[0])

        def explains(attempted: np.ndarray) -> bool:
            fits = np.linalg.norm(target_of(starts, attempted) - starts - moved, axis=1) < tolerance
            return bool(fits.any() and (fits | moves.strained[since]).all())

        halted = len(moved) > 1 and (np.linalg.norm(moved[1:], axis=1) < 0.01).all()
        accounts = {
            "guard": halted and near_limit[since].all(),
            "stuck": explains(np.zeros(3)),
            "half_gain": explains(sent / 2),
            "reversed": any(explains(sent * (1 - 2 * axis)) for axis in np.eye(3)),
            "drift": len(moved) > 1 and np.linalg.norm(moved[1] - moved[0]) < tolerance,
        }
        # A wall stops some moves and lets others through, which none of the faults does.
        return next((name for name, fits in accounts.items() if fits), "blocked")


def load_monitor() -> Monitor:
    """The book's monitor, for `run_episode`. The monitor chapter shows how it was calibrated."""
    saved = json.loads((DATA / "monitor.json").read_bytes())
    balls, limits = (tuple(map(tuple, saved[name])) for name in ("balls", "limits"))
    return Monitor(Envelope(balls), limits)
