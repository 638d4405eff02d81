"""Healthy and faulty moves for the monitor, and the limits that it is given."""

import numpy as np
import pandas as pd

from owpa_utils.declared.monitor import Monitor
from owpa_utils.device import mixed_precision
from owpa_utils.experiments import faulty
from owpa_utils.experiments.candidates import STATES, first_round, go_to_state, go_to_trap
from owpa_utils.measurements.references import FeaturesRef, KitchenRef, ProbeRef, encode_poses
from owpa_utils.seeds import TRAINING, stream
from owpa_utils.store.stages import stage
from owpa_utils.store.units import Unit

KINDS = ("healthy", "blocked", "stuck", "drift", "guard", "reversed", "half_gain")
ALARM_RATE = 0.005  # half of the 1% allowed, since new kitchens will differ from these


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


def _limits(units: list[Unit], hands: str) -> Unit:
    commands, positions, strained = (
        np.concatenate([unit[name] for unit in units]) for name in ("commands", hands, "strained")
    )
    monitor = Monitor.calibrate(commands, positions, strained, ALARM_RATE)
    return {
        "limits": np.array([monitor.free, monitor.strained]),
        "sequences": np.array([len(commands)]),
    }


@stage(1, [fault_episodes])
def monitor_limits(kitchens: int = 100, count: int = 15) -> Unit:
    """Calibrated on healthy episodes in training kitchens."""
    refs = map(KitchenRef, TRAINING[:kitchens])
    return _limits(
        [fault_episodes(kitchen=ref, kind="healthy", count=count) for ref in refs], "hands"
    )


@stage(1, [watched_episodes])
def watched_limits(
    features: FeaturesRef, probe: ProbeRef, kitchens: int = 60, count: int = 4
) -> Unit:
    """The same for the probe's positions, in training seeds that its own training never reaches."""
    jobs = [
        {"kitchen": KitchenRef(seed), "kind": "healthy", "count": count}
        for seed in TRAINING[-kitchens:]
    ]
    return _limits(
        [watched_episodes(**job, features=features, probe=probe) for job in jobs], "seen"
    )


def as_monitor(unit: Unit) -> Monitor:
    free, strained = unit["limits"].tolist()
    return Monitor(tuple(free), tuple(strained))
