"""Executes candidate action sequences, each from the same restored state."""

from collections.abc import Iterator

import numpy as np

from owpa_utils.experiments.paths import STEPS, drive
from owpa_utils.planning.proposal import propose
from owpa_utils.sim.faults import GUARD_MARGIN
from owpa_utils.sim.kitchens import Kitchen
from owpa_utils.sim.seeds import stream
from owpa_utils.sim.stepper import Simulator

STATES = (0, 1, 2, 3)  # the start, and after so many quarters of the direct path


def go_to_state(kitchen: Kitchen, state: int) -> None:
    drive(kitchen, "direct", state * STEPS // 4)


def traps(kitchen: Kitchen) -> Iterator[np.ndarray]:
    """Hand positions `[3]`, touching nothing, so near the base that the joint-limit guard trips.

    The arm is left at each.
    """
    sim, rng = kitchen.sim, stream(kitchen.seed, "trap")
    for point in rng.uniform([0.05, -0.1, 1.0], [0.3, 0.1, 1.2], (300, 3)):
        if (
            sim.place(point)
            and sim.joint_margin < 0.6 * GUARD_MARGIN
            and min(sim.clearance(), sim.kitchen_clearance()) > 0.01
        ):
            yield sim.hand


def go_to_trap(kitchen: Kitchen) -> bool:
    return next(traps(kitchen), None) is not None


def first_round(seed: int, state: int, count: int) -> np.ndarray:
    return propose(stream(seed, "candidates", state), count)


def execute(sim: Simulator, actions: np.ndarray, warm_start: bool = True) -> dict[str, np.ndarray]:
    """Facts `[N, step, ...]` after each of the actions `[N, step, 3]`. The arm is put back."""
    state, rows = sim.snapshot(), []
    for sequence in actions:
        sim.restore(state, warm_start)
        for action in sequence:
            move = sim.move(action)
            rows.append(
                (move.hand, sim.joints, move.hit_obstacle, move.hit_kitchen, sim.clearance())
            )
    sim.restore(state)
    names = ("hand", "joints", "hit_obstacle", "hit_kitchen", "clearance")
    columns = (np.array(column) for column in zip(*rows, strict=True))
    return {
        n: c.reshape(*actions.shape[:2], *c.shape[1:]) for n, c in zip(names, columns, strict=True)
    }
