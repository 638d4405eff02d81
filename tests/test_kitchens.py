import hashlib
import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from owpa_utils.latent.probe import side_view
from owpa_utils.sim.cameras import Cameras
from owpa_utils.sim.kitchens import load_kitchen, lookalike
from owpa_utils.sim.obstacles import MACHINES, OTHER_OBSTACLE
from owpa_utils.sim.panda import panda_spec
from owpa_utils.sim.scene import Box, Scene
from owpa_utils.sim.stepper import Simulator
from owpa_utils.sim.task import follow
from owpa_utils.sim.textures import TEXTURES

SEEDS = [*range(500, 530), 10_000, 10_001, 90_000, 90_001, 2**32 - 1]


@pytest.fixture(scope="module")
def kitchens():
    return [load_kitchen(seed) for seed in SEEDS]


def test_every_task_has_a_free_route(kitchens):
    for kitchen in kitchens:
        task, box = kitchen.task, kitchen.sim.obstacle
        assert 0.25 <= np.linalg.norm(task.goal - task.start) <= 0.5
        assert (task.start[1] - box.centre[1]) * (task.goal[1] - box.centre[1]) < 0
        assert np.linalg.norm(task.via - np.clip(task.via, box.low, box.high)) >= 0.1 - 1e-9
        kitchen.reset()
        moves = follow(kitchen.sim, task.route[1:])
        assert not any(move.hit_obstacle or move.hit_kitchen for move in moves)
        assert np.linalg.norm(kitchen.sim.hand - task.goal) < 0.002


def test_the_straight_path_mostly_hits_and_both_routes_are_needed(kitchens):
    hits = []
    for kitchen in kitchens:
        kitchen.reset()
        hits.append(any(m.hit_obstacle for m in follow(kitchen.sim, kitchen.task.goal[None])))
    assert np.mean(hits) >= 0.8
    assert 0.25 < np.mean([kitchen.task.over for kitchen in kitchens]) < 0.75


def test_groups_share_no_texture_or_shape():
    for table in (TEXTURES, MACHINES):
        for a, b in itertools.combinations(table.values(), 2):
            assert not {*a, OTHER_OBSTACLE} & set(b)


def python(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | environment
    )


FRAME = """
import hashlib
from owpa_utils.sim.cameras import Cameras
from owpa_utils.sim.kitchens import load_kitchen, lookalike
with Cameras(load_kitchen(3).sim, (168, 224)) as cameras:
    print(hashlib.sha256(cameras()).hexdigest())
"""


def test_another_process_renders_the_same_pixels(kitchen):
    with Cameras(kitchen.sim, (168, 224)) as cameras:
        frames = cameras()
    assert frames.std() > 10
    assert python(FRAME, PYTHONHASHSEED="5").stdout.strip() == hashlib.sha256(frames).hexdigest()


def test_without_a_renderer_the_error_says_what_to_install():
    done = python(FRAME, MUJOCO_GL="disable")
    assert "OwpaError: cannot render" in done.stderr
    assert "apt install" in done.stderr


def test_side_view_agrees_with_the_renderer():
    """Hang a small magenta ball in an empty room, and find it in the frame."""
    spec, point = panda_spec(), np.array([0.5, 0.45, 1.1])
    ball = spec.worldbody.add_body(name="obstacle", pos=point)
    ball.add_geom(size=[0.02, 0, 0], rgba=[1, 0, 1, 1], group=1)
    with Cameras(Simulator(Scene(spec, Box(point, point))), (480, 640)) as cameras:
        red, green, _ = np.moveaxis(cameras()[0].astype(int), -1, 0)
    rows, columns = np.nonzero(red > 2 * green + 20)
    expected = (side_view(torch.tensor(point)).numpy() + 1) * [320, 240]
    assert [np.median(columns), np.median(rows)] == pytest.approx(expected, abs=2)


def test_a_lookalike_differs_in_the_one_thing(kitchen):
    shape, size = (lookalike(kitchen, change) for change in ("shape", "size"))
    assert shape.shape != size.shape == kitchen.shape
    assert shape.sim.obstacle.centre == pytest.approx(kitchen.sim.obstacle.centre, abs=0.02)
    assert 0.001 < np.abs(size.sim.obstacle.high - kitchen.sim.obstacle.high).max() < 0.06
    assert shape.task is size.task is kitchen.task
