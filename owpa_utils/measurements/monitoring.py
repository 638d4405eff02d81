"""Healthy and faulty moves for the monitor, and the limits that it is given."""

from dataclasses import astuple

import numpy as np
import pandas as pd

from owpa_utils.declared.monitor import Monitor
from owpa_utils.declared.reach_monitor import Moves, ReachMonitor
from owpa_utils.device import mixed_precision
from owpa_utils.experiments import faulty
from owpa_utils.experiments.candidates import STATES, first_round, go_to_state, go_to_trap
from owpa_utils.measurements.references import FeaturesRef, KitchenRef, ProbeRef, encode_poses
from owpa_utils.seeds import TRAINING, stream
from owpa_utils.store.stages import stage
from owpa_utils.store.units import Unit

KINDS = ("healthy", "blocked", "stuck", "drift", "guard", "reversed", "half_gain")
ALARM_RATE = 0.005  # half of the 1% allowed, since new kitchens will differ from these
REACH_ALARM_RATE = 0.009  # shared by nine limits, which often fire together


def _compact(record: faulty.Record) -> Unit:
    return {
        n: a.astype(np.float32) if a.dtype == float else a
        for n, a in record.items()
        if n != "joints"
    }


@stage(1, ["sim"])
def replays(kitchen: KitchenRef, count: int) -> Unit:
    """The ranking chapter's sequences, healthy and faulty. The guard is tried where it trips."""
    room, records, labels = kitchen.load(), [], []
    for state, kind in [
        *((s, k) for s in STATES for k in ("healthy", "stuck", "drift")),
        (0, "guard"),
    ]:
        if kind != "guard":
            go_to_state(room, state)
        elif not go_to_trap(room):
            continue
        start, fault = (
            room.sim.snapshot(),
            faulty.draw_fault(kind, stream(kitchen.seed, "drift", state)),
        )
        for commands in first_round(kitchen.seed, state, count):
            room.sim.restore(start)
            records.append(faulty.record(room.sim, commands, fault))
            labels.append((kitchen.seed, state, kind))
    rows = pd.DataFrame(labels, columns=["seed", "state", "kind"])
    return _compact(faulty.stack(records)) | {"rows": rows}


def _episodes(kitchen: KitchenRef, kind: str, count: int) -> faulty.Record:
    return faulty.episodes(kitchen.load(), kind, count, stream(kitchen.seed, f"fault {kind}"))


@stage(1, ["sim"])
def fault_episodes(kitchen: KitchenRef, kind: str, count: int) -> Unit:
    rows = pd.DataFrame({"seed": [kitchen.seed] * count, "kind": kind})
    return _compact(_episodes(kitchen, kind, count)) | {"rows": rows}


@stage(1, [fault_episodes, "render", "encode", "probe"])
def watched_episodes(
    kitchen: KitchenRef, kind: str, count: int, features: FeaturesRef, probe: ProbeRef
) -> Unit:
    """The first of the same episodes, with `seen`: the hand's positions as the probe reads them."""
    record = _episodes(kitchen, kind, count)
    frames = encode_poses(kitchen.load(), features, record["joints"].reshape(-1, 7))
    with mixed_precision():
        seen = probe.load()(frames).hand.view(record["hands"].shape).cpu().numpy()
    rows = pd.DataFrame({"seed": [kitchen.seed] * count, "kind": kind})
    return _compact(record) | {"seen": seen, "rows": rows}


def moves_of(unit: Unit, hands: str = "hands") -> Moves:
    return Moves(unit["commands"], unit[hands], unit["strained"], unit["near_limit"])


def _joined(units: list[Unit], hands: str) -> Moves:
    return Moves(
        *map(np.concatenate, zip(*(astuple(moves_of(u, hands)) for u in units), strict=True))
    )


def _healthy(kitchens: int, count: int) -> Moves:
    refs = map(KitchenRef, TRAINING[:kitchens])
    return _joined(
        [fault_episodes(kitchen=ref, kind="healthy", count=count) for ref in refs], "hands"
    )


@stage(1, [fault_episodes])
def monitor_limits(kitchens: int = 100, count: int = 15) -> Unit:
    """The plain monitor, calibrated on healthy episodes in training kitchens."""
    moves = _healthy(kitchens, count)
    monitor = Monitor.calibrate(moves.commands, moves.hands, moves.strained, ALARM_RATE)
    return {
        "limits": np.array([monitor.free, monitor.strained]),
        "sequences": np.array([len(moves.hands)]),
    }


@stage(1, [fault_episodes])
def reach_limits(kitchens: int = 100, count: int = 15) -> Unit:
    """The fields of a `ReachMonitor`, calibrated on the same episodes."""
    return vars(ReachMonitor.calibrate(_healthy(kitchens, count), REACH_ALARM_RATE))


@stage(2, [watched_episodes])
def watched_limits(
    features: FeaturesRef, probe: ProbeRef, kitchens: int = 60, count: int = 4
) -> Unit:
    """The same for the probe's positions, in training seeds that its own training never reaches."""
    jobs = [
        {"kitchen": KitchenRef(seed), "kind": "healthy", "count": count}
        for seed in TRAINING[-kitchens:]
    ]
    units = [watched_episodes(**job, features=features, probe=probe) for job in jobs]
    return vars(ReachMonitor.calibrate(_joined(units, "seen"), REACH_ALARM_RATE))


def as_monitor(unit: Unit) -> Monitor:
    free, strained = unit["limits"].tolist()
    return Monitor(tuple(free), tuple(strained))
