"""What release 0.1.0 (commit 2ae33a6) documented or wrote still works.

The files in `released/` come from that commit. They stand for users' own: never make them again.
"""

import hashlib
import json
import pickle
import re
import shutil
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from owpa_utils.api import (
    Descent,
    Kitchen,
    declared_cost,
    load_kitchen,
    load_models,
    load_monitor,
    run_episode,
)
from owpa_utils.chapter.units import read_unit

RELEASED = Path(__file__).with_name("released")
WEIGHTS = {
    "predictor.safetensors": "f94df09a7c48aeb26777f18db1cd5369cfdcad00f0eeb9fa783530f289b991fb",
    "probe.safetensors": "a368a5295f4b8a6a60df109ce2b20cfdab05c69bd60a0b4be6026539f4baf17f",
}
SEED = 366  # a generated kitchen whose textures are all patterns, and none a photograph


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.fixture(scope="module")
def released_models(tmp_path_factory):
    """The released weights, opened from a folder of the user's own."""
    kept, folder = RELEASED / "models", tmp_path_factory.mktemp("models")
    source = kept if kept.is_dir() else RELEASED.parents[1] / "data" / "weights"
    for name, digest in WEIGHTS.items():
        assert sha256(source / name) == digest, (
            f"{source / name} is no longer the released file: "
            f"copy both of commit 2ae33a6's data/weights files to {kept}"
        )
        shutil.copy(source / name, folder)
    return load_models(str(folder))


@pytest.fixture
def exports(tmp_path):
    """The released archive, with robosuite's meshes put back: those are not ours to commit."""
    assets = Path(str(distribution("robosuite").locate_file("robosuite/models/assets")))
    # An archive names each file after its content.
    meshes = {
        sha256(path)[:24] + path.suffix: path
        for folder in ("robots/panda", "grippers/meshes/panda_gripper")
        for path in (assets / folder).rglob("*.*")
    }
    with zipfile.ZipFile(shutil.copy(RELEASED / "kitchen.zip", tmp_path / f"{SEED}.zip"), "a") as z:
        for name in set(re.findall(r'file="(\w+\.(?:obj|stl))"', z.read("scene.xml").decode())):
            z.writestr(name, meshes[name].read_bytes())
    return tmp_path


def test_the_released_weights_succeed_in_a_released_archive(released_models, exports):
    (world, probe), kitchen = released_models, load_kitchen(SEED, str(exports))
    assert run_episode(kitchen, world, declared_cost(kitchen, probe), Descent()).success


def test_a_released_unit_is_read():
    unit = read_unit(RELEASED / "unit.zip")
    assert (unit["route"].shape, unit["box"].shape) == ((5, 3), (2, 3))
    np.testing.assert_allclose(unit["box"][0], [0.26246035, -0.09959542, 0.89570291])
    (row,) = unit["rows"].itertuples()
    assert (row.seed, row.machine, row.distance) == (133, "hopper", 0.49940849277766325)
    assert "coffee machine" in json.loads(row.facts)["objects"]


def test_the_released_manuals_examples_do_what_it_says():
    manual = (RELEASED / "python.md").read_text(encoding="utf-8")
    first, cost, planner, model, simulator = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    names = {"__name__": "__main__"}

    exec(first, names)
    episode, kitchen, world = names["episode"], names["kitchen"], names["world"]
    assert episode.success and not episode.contact
    assert episode.distance <= 0.03 and episode.predictor_steps > 0
    declared = declared_cost(kitchen, names["probe"])
    checked = run_episode(kitchen, world, declared, Descent(), monitor=load_monitor(), steps=2)
    assert list(checked.steps["event"]) == ["", ""]

    exec(cost, names)
    heights = list(names["risen"].steps["z"])
    assert len(heights) == 3 and heights[-1] == pytest.approx(1.2, abs=0.03)

    exec(planner, names)
    assert 0 <= names["shot"].reward <= 1 and names["shot"].predictor_steps >= 3 * 64 * 3

    exec(model, names)
    assert len(names["lost"].steps["z"]) == 2

    exec(simulator, names)
    start, move = kitchen.sim.hand, names["move"]
    np.testing.assert_allclose(move.hand - start, [0, 0, 0.05], atol=0.002)
    assert not move.hit_obstacle and kitchen.sim.clearance() > 0
    np.testing.assert_allclose(kitchen.sim.move(np.array([0, 0, 0.05])).hand, start, atol=0.002)


def test_a_relative_folder_of_kitchens_outlasts_a_change_of_directory(exports, monkeypatch):
    monkeypatch.chdir(exports.parent)
    kitchen = Kitchen(SEED, exports.name)
    env = gymnasium.make("OwpaReach-v0", kitchens=exports.name, size=(24, 32))
    monkeypatch.chdir(exports)
    in_a_worker = pickle.loads(pickle.dumps(kitchen))
    assert np.array_equal(env.reset(seed=SEED)[1]["target"], in_a_worker.task.goal)
