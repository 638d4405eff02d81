"""Healthy and faulty moves for the monitor, and the limits that it is given."""

from dataclasses import astuple

import numpy as np
import pandas as pd

from owpa_utils.declared.monitor import Monitor, Moves
from owpa_utils.declared.reach import Reach
from owpa_utils.experiments import faulty
from owpa_utils.experiments.candidates import STATES, first_round, go_to_state, go_to_trap
from owpa_utils.latent.device import mixed_precision
from owpa_utils.measurements.references import FeaturesRef, KitchenRef, ProbeRef, encode_poses
from owpa_utils.sim.seeds import TRAINING, stream
from owpa_utils.store.stages import stage
from owpa_utils.store.units import Unit

KINDS = ("healthy", "blocked", "stuck", "drift", "guard", "reversed", "half_gain")
ALARM_RATE = 0.003  # well under the 1% allowed, since any set of new episodes is a small sample
# The probe misreads a few frames badly. At a lower rate, those alone would set the limits.
WATCHED_ALARM_RATE = 0.05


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


@stage(2, [fault_episodes, "render", "encode", "probe"])
def watched_episodes(
    kitchen: KitchenRef, kind: str, count: int, features: FeaturesRef, probe: ProbeRef
) -> Unit:
    """The first of the same episodes, with `seen`: the hand's positions as the probe reads them."""
    record = _episodes(kitchen, kind, count)
    frames = encode_poses(kitchen.load(), features, record["joints"].reshape(-1, 7), wrist=False)
    with mixed_precision():
        seen = probe.load().hand(frames[:, 0]).view(record["hands"].shape).cpu().numpy()
    rows = pd.DataFrame({"seed": [kitchen.seed] * count, "kind": kind})
    return _compact(record) | {"seen": seen, "rows": rows}


def moves_of(unit: Unit, hands: str = "hands") -> Moves:
    return Moves(unit["commands"], unit[hands], unit["strained"])


def _joined(units: list[Unit], hands: str) -> Moves:
    return Moves(
        *map(np.concatenate, zip(*(astuple(moves_of(u, hands)) for u in units), strict=True))
    )


def _stored(monitor: Monitor, healthy: Moves) -> Unit:
    return {
        "balls": np.array(monitor.reach.balls),
        "limits": np.array(monitor.limits),
        "sequences": np.array([len(healthy.hands)]),
    }


def as_monitor(unit: Unit) -> Monitor:
    balls, limits = (tuple(map(tuple, unit[name].tolist())) for name in ("balls", "limits"))
    return Monitor(Reach(balls), limits)


@stage(2, [fault_episodes])
def monitor_limits(kitchens: int = 100, count: int = 50) -> Unit:
    """The monitor, fitted to healthy episodes in training kitchens."""
    refs = map(KitchenRef, TRAINING[:kitchens])
    units = [fault_episodes(kitchen=ref, kind="healthy", count=count) for ref in refs]
    healthy = _joined(units, "hands")
    points = (healthy.starts, healthy.targets, healthy.hands[:, 1:])
    reach = Reach.fit(*(each.reshape(-1, 3).astype(float) for each in points))
    return _stored(Monitor.calibrate(reach, healthy, ALARM_RATE), healthy)


@stage(3, [watched_episodes, monitor_limits])
def watched_limits(
    features: FeaturesRef, probe: ProbeRef, kitchens: int = 60, count: int = 5
) -> Unit:
    """Limits for the probe's positions, in training seeds that its own training never reaches."""
    jobs = [
        {"kitchen": KitchenRef(seed), "kind": "healthy", "count": count}
        for seed in TRAINING[-kitchens:]
    ]
    units = [watched_episodes(**job, features=features, probe=probe) for job in jobs]
    healthy, reach = _joined(units, "seen"), as_monitor(monitor_limits()).reach
    return _stored(Monitor.calibrate(reach, healthy, WATCHED_ALARM_RATE), healthy)
