"""Runs inside a chapter's kernel: recomputes one published unit of each stored function."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from owpa_utils.api import from_jpeg
from owpa_utils.chapter.store import Store
from owpa_utils.chapter.units import read_result, write_result

EPISODE = {"success": 0.5, "moves": 3.5, "predictor_steps": 500}
# Arguments that give only the first rows, and for each column or array the mean absolute
# difference allowed: enough for another processor and renderer.
CHECKS = {
    "first_move": ({}, {"features": 0.06, "action": 1e-6, "side": 2}),
    "along_paths": ({}, {"goal_side": 0.005, "subgoal_wrist": 0.01, "hand_to_goal": 0.001}),
    "portrait": ({}, {"side": 2}),
    "along_path": ({}, {"goal": 0.007, "clearance": 0.001}),
    "path_pictures": ({}, {"wrist": 2}),
    "sampled": ({}, {"plain_sampler": 0.5}),
    "rank": ({"count": 8}, {"distance": 0.003, "predicted_side": 0.01, "encoded_wrist": 0.02}),
    "controllable": ({}, {"joint_margin": 1e-4, "guard on": 0.5}),
    "restored": ({}, {"warm": 1e-5, "cold": 1e-3}),
    "fault_episodes": ({"count": 3}, {"hands": 0.001}),
    "replays": ({"count": 1}, {"hands": 0.001}),
    "watched_episodes": ({"count": 1}, {"seen": 0.003}),
    "pooled_frames": ({"reaches": 1}, {"z": 0.002, "pooled": 0.02}),
    "pooled_candidates": ({"count": 4}, {"distance": 0.003, "predicted": 0.02}),
    "pooled_paths": ({}, {"encoded": 0.02, "predicted": 0.02}),
    "readings": ({}, {"hand_error": 0.002, "imagined": 0.005, "imagined_slack": 0.003}),
    "heat_map": ({}, {"hands": 0.01, "heat": 0.001}),
    "small_readings": ({}, {"hand_error": 0.001}),
    "guesses": ({"count": 4}, {"guess": 0.003}),
    "late_rounds": ({}, {"added_up": 0.06}),
    "stressed": ({}, {"hand_error": 0.002}),
    "climb": ({}, {"predictor_steps": 0.5, "distance": 0.15}),
    "climb image_read": ({}, EPISODE),
    "climb no_box": ({}, EPISODE | {"distance": 0.015}),
    "vary": ({}, EPISODE),
    "waypoint_images": ({}, {"predictor_steps": 0.5, "distance": 0.15}),
    "landscape": ({}, {"image": 0.01, "distance": 0.002}),
    "blind_arcs": ({}, {"distance": 0.002, "success": 0.02}),
}
UNCHECKED = {
    "answers": "needs the 3.4 GB writer",
    "round_time": "is a timing",
    "filmed": "repeats the episodes of `climb`",
    "calibrate": "takes minutes; it is compared with the shipped monitor",
    "pooled_probe": "takes minutes to train; `small_readings` uses it",
    "patch_probe": "takes minutes to train; `small_readings` uses it",
}
seen = {}


def watch():
    original = Store.map

    def noting(store, function, jobs, **options):
        results = original(store, function, jobs, **options)
        if jobs:
            rung = f"{function.__name__} {jobs[0].get('given')}"
            name = rung if rung in CHECKS else function.__name__
            seen.setdefault(name, (function.__wrapped__, jobs[0], results.paths[0]))
        return results

    Store.map = noting


def values(unit, name):
    table = unit if isinstance(unit, pd.DataFrame) or name in unit else unit["rows"]
    found = np.asarray(table[name])
    if isinstance(found.flat[0], bytes):
        return np.array([from_jpeg(each) for each in found], float)
    return found if isinstance(found.flat[0], str) else found.astype(float)


def differences():
    """Each check that failed, with the difference that it found."""
    failed, chosen = {}, dict(seen)
    for name in chosen.keys() - UNCHECKED.keys():
        (function, job, published), (smaller, allowed) = chosen[name], CHECKS[name]
        with tempfile.TemporaryDirectory() as folder:
            write_result(path := Path(folder, "unit.zip"), function(**job | smaller), {})
            old, new = read_result(published), read_result(path)
        for column, tolerance in allowed.items():
            then, now = values(old, column), values(new, column)
            rows = 1 if name == "replays" else len(now)  # its later rows depend on `count`
            gaps = then[:rows] != now[:rows] if now.dtype == object else then[:rows] - now[:rows]
            if not (gap := float(np.abs(gaps).mean())) < tolerance:
                failed[f"{name}: {column}"] = gap
    return {"failed": failed, "checked": sorted(chosen)}
