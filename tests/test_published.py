"""The published units against the code as it is now. A failure here means that they are stale."""

import numpy as np
import pytest

from owpa_utils.locations import DATA
from owpa_utils.measurements import (
    ablation,
    episodes,
    frames,
    monitoring,
    paths,
    primer,
    ranking,
    readout,
)
from owpa_utils.measurements.pictures import from_jpeg
from owpa_utils.measurements.references import (
    EncoderRef,
    FeaturesRef,
    KitchenRef,
    ProbeRef,
    WeightsRef,
)
from owpa_utils.store.stages import PUBLISHED
from owpa_utils.store.units import read_unit

WORLD, PROBE, ZERO, FIRST = WeightsRef(), ProbeRef(), KitchenRef(0), KitchenRef(100)
SEEING = {"features": FeaturesRef(WORLD), "probe": PROBE}

# Stage, its published arguments, smaller ones that give its first rows, and for each table column
# or array the mean absolute difference allowed: enough for another processor and renderer.
CASES = [
    (paths.tasks, {"kitchen": ZERO}, {}, {"route": 1e-6, "box": 1e-6}),
    (paths.driven_paths, {"kitchen": ZERO}, {}, {"hand_to_goal": 1e-3, "clearance": 1e-3}),
    (
        paths.path_distances,
        {"kitchen": ZERO, "encoder": EncoderRef()},
        {},
        {"goal_side": 0.02, "goal_wrist": 0.02},
    ),
    (
        paths.pooled_paths,
        {"kitchen": ZERO, "world": WORLD},
        {},
        {"encoded": 0.02, "predicted": 0.02},
    ),
    (primer.first_move, {"kitchen": ZERO, "features": SEEING["features"]}, {}, {"features": 0.06}),
    (
        ranking.ranked,
        {"kitchen": ZERO, "state": 0, "count": 128, "world": WORLD},
        {"count": 8},
        {"distance": 0.003, "predicted_side": 0.01, "encoded_wrist": 0.02},
    ),
    (ranking.controllability, {"kitchen": ZERO}, {}, {"spread_guard_on": 0.01}),
    (
        frames.pooled_frames,
        {"kitchen": ZERO, "encoder": WORLD, "reaches": 40},
        {"reaches": 1},
        {"z": 0.002, "pooled": 0.02},
    ),
    (monitoring.replays, {"kitchen": ZERO, "count": 32}, {}, {"hands": 0.002}),
    (
        monitoring.fault_episodes,
        {"kitchen": ZERO, "kind": "guard", "count": 60},
        {"count": 2},
        {"hands": 0.002},
    ),
    (
        monitoring.watched_episodes,
        {"kitchen": ZERO, "kind": "drift", "count": 12, **SEEING},
        {"count": 1},
        {"seen": 0.003},
    ),
    (
        readout.readings,
        {"kitchen": FIRST, "world": WORLD, "probe": PROBE, "count": 32},
        {},
        {"hand_error": 0.002, "imagined": 0.005, "imagined_slack": 0.003},
    ),
    (
        readout.simulated_guesses,
        {"kitchen": FIRST, "change": "shape", "count": 32},
        {},
        {"guess": 0.003},
    ),
    (readout.stressed, {"kitchen": FIRST, "count": 8, **SEEING}, {}, {"hand_error": 0.005}),
    (
        episodes.landscape,
        {"kitchen": FIRST, "world": WORLD, "probe": PROBE},
        {},
        {"image": 0.01, "distance": 0.002},
    ),
]


def published(stage, arguments):
    return read_unit(PUBLISHED / stage.file(arguments))


@pytest.mark.parametrize(
    ("stage", "arguments", "smaller", "allowed"), CASES, ids=[case[0].name for case in CASES]
)
def test_recomputing_gives_the_published_values(stage, arguments, smaller, allowed):
    old, new = published(stage, arguments), stage.function(**arguments | smaller)
    for name, tolerance in allowed.items():
        then, now = (
            np.asarray(unit[name] if name in unit else unit["rows"][name], float)
            for unit in (old, new)
        )
        assert np.abs(then[: len(now)] - now).mean() < tolerance, name


def test_the_published_frames_are_what_is_rendered_now():
    old, new = published(paths.views, {"kitchen": ZERO}), paths.views.function(ZERO)
    for camera in ("side", "wrist"):
        then, now = (from_jpeg(unit["rows"][camera][1]).astype(float) for unit in (old, new))
        assert np.abs(then - now).mean() < 3


def test_the_small_probes_read_what_was_published():
    arguments = {"kitchen": FIRST, "features": SEEING["features"], "count": 32}
    variants = ablation.variants(ablation.variant_for(PROBE.record))
    old = published(ablation.small_readings, arguments | {"variants": variants})["rows"]
    new = ablation.small_readings.function(**arguments, variants=variants)["rows"]
    assert list(new["hand_error"]) == pytest.approx(list(old["hand_error"]), rel=0.1)


def test_the_first_step_of_a_published_episode_repeats():
    monitor = monitoring.as_monitor(published(monitoring.monitor_limits, {}))
    trial = episodes.Trial(FIRST, "no_box", episodes.Descent(), WORLD, PROBE, monitor)
    old = published(episodes.episode, {"trial": trial})["rows"]
    new = episodes.played.function(trial)["rows"]
    assert new.loc[0, "first_cost"] == pytest.approx(old.loc[0, "first_cost"], rel=0.15)


def test_data_stays_small_and_holds_no_pickle():
    files = [path for path in DATA.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 30e6
    assert {path.suffix for path in files} == {".json", ".safetensors", ".zip"}
