"""Five-move episodes of a robot that may disobey, as the monitor would see them."""

import numpy as np

from owpa_utils.errors import OwpaError
from owpa_utils.experiments.candidates import traps
from owpa_utils.planning.proposal import HORIZON, propose
from owpa_utils.sim.faults import GUARD_MARGIN, HEALTHY, Fault
from owpa_utils.sim.kitchens import Kitchen
from owpa_utils.sim.stepper import Simulator
from owpa_utils.sim.workspace import MAX_STEP, along, directions, shorten

Record = dict[str, np.ndarray]
PATIENCE = 250  # tries that a trap is given for each episode, before another is aimed at


def draw_fault(kind: str, rng: np.random.Generator) -> Fault:
    if kind in ("healthy", "blocked"):
        return HEALTHY
    # Over five moves this gives the 0.15 to 0.41 m that the paper's hand drifted.
    x, y, z = directions(rng) * rng.uniform(0.03, 0.08)
    return Fault(kind, (x, y, z), int(rng.integers(3)))  # type: ignore[arg-type]


def record(
    sim: Simulator, commands: np.ndarray, fault: Fault, onset: int = 0, until_touch: bool = False
) -> Record:
    """Run commands `[step, 3]`, with the fault switched on from move `onset`."""
    poses, hands, moves, margins = [sim.joints], [sim.hand], [], []
    for step, command in enumerate(commands):
        sim.fault = fault if step >= onset else HEALTHY
        moves.append(sim.move(command))
        poses.append(sim.joints)
        hands.append(sim.hand)
        margins.append(sim.joint_margin)
        if until_touch and (moves[-1].hit_obstacle or moves[-1].hit_kitchen):
            break
    sim.fault = HEALTHY
    if fault.kind == "guard":  # it is a fault only once it has cancelled something
        onset = next((step for step, move in enumerate(moves) if move.guarded), len(moves))
    return {
        "commands": commands,
        "hands": np.array(hands),
        "joints": np.array(poses),
        "strained": np.array([move.strained for move in moves]),
        "near_limit": np.array(margins) < GUARD_MARGIN + 0.01,
        "touched": np.array([move.hit_obstacle or move.hit_kitchen for move in moves]),
        "onset": np.array(onset),
    }


def stack(records: list[Record]) -> Record:
    return {name: np.array([one[name] for one in records]) for name in records[0]}


def episodes(kitchen: Kitchen, kind: str, count: int, rng: np.random.Generator) -> Record:
    """Episodes of one kind, from points on the task's route, under the paper's proposal.

    "blocked" is a healthy robot that touches something. Every other kind touches nothing, so that
    a fault is never caught merely because a wall stopped the hand.
    """
    sim, found = kitchen.sim, list[Record]()
    aims = traps(kitchen) if kind == "guard" else iter(())
    trap, misses = next(aims, None), 0
    for _ in range(PATIENCE * (2 * count + 8)):
        if misses == PATIENCE:  # a trap can lie in a hollow that no move enters without touching
            trap, misses = next(aims, trap), 0
        misses += 1
        sim.place(along(kitchen.task.route, rng.random(1))[0])
        commands, onset = propose(rng, 1)[0], int(rng.integers(2))
        if trap is not None:  # few random moves come near a limit, so one is aimed at it
            commands[0], onset = shorten(trap + rng.normal(0, 0.02, 3) - sim.hand, MAX_STEP), 0
        episode = record(sim, commands, draw_fault(kind, rng), onset, until_touch=kind != "blocked")
        if episode["touched"].any() == (kind == "blocked") and episode["onset"] < HORIZON - 2:
            found.append(episode)
            misses -= PATIENCE
        if len(found) == count:
            return stack(found)
    raise OwpaError(f"kitchen {kitchen.seed} has no room for {count} {kind} episodes")
