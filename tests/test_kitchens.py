import hashlib
import itertools
import pickle

import numpy as np
import pytest
import torch
from conftest import python

from owpa_utils.latent.patch_probe import side_view
from owpa_utils.sim import BACKEND
from owpa_utils.sim.cameras import render
from owpa_utils.sim.faults import Fault
from owpa_utils.sim.kitchens import load_kitchen
from owpa_utils.sim.obstacles import MACHINES, OTHER_OBSTACLE
from owpa_utils.sim.panda import panda_spec
from owpa_utils.sim.reaching import follow
from owpa_utils.sim.scene import CAMERA_NAMES, Box, Scene
from owpa_utils.sim.stepper import Simulator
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


FRAME = """
import hashlib
from owpa_utils.api import load_kitchen
print(hashlib.sha256(load_kitchen(3).frames()).hexdigest())
"""
TRITON = """
import importlib.util, torch
if importlib.util.find_spec("triton"):
    import triton
"""


@pytest.mark.parametrize(
    ("code", "environment"),
    [
        (FRAME + TRITON + FRAME, {"PYTHONHASHSEED": "5"}),
        (TRITON + FRAME, {}),
        (FRAME, {"MUJOCO_GL": BACKEND, "PYOPENGL_PLATFORM": "glx"}),
    ],
    ids=["triton last", "triton first", "another PYOPENGL_PLATFORM"],
)
def test_another_process_renders_the_same_pixels(kitchen, code, environment):
    frames, done = kitchen.frames(), python(code, **environment)
    assert frames.std() > 10
    assert done.returncode == 0, done.stderr
    assert set(done.stdout.split()) == {hashlib.sha256(frames).hexdigest()}


def test_without_a_renderer_the_error_says_what_to_install():
    done = python(FRAME, MUJOCO_GL="disable")
    assert "OwpaError: cannot render" in done.stderr
    assert "apt install" in done.stderr


def test_side_view_agrees_with_the_renderer():
    """Hang a small magenta ball in an empty room, and find it in the frame."""
    spec, point = panda_spec(), np.array([0.5, 0.45, 1.1])
    ball = spec.worldbody.add_body(name="obstacle", pos=point)
    ball.add_geom(size=[0.02, 0, 0], rgba=[1, 0, 1, 1], group=1)
    sim = Simulator(Scene(spec, Box(point, point)))
    frames = render(sim.model, sim.joints[None], [CAMERA_NAMES["side"]], (480, 640)).result()
    red, green, _ = np.moveaxis(frames[0, 0].astype(int), -1, 0)
    rows, columns = np.nonzero(red > 2 * green + 20)
    expected = (side_view(torch.tensor(point)).numpy() + 1) * [320, 240]
    assert [np.median(columns), np.median(rows)] == pytest.approx(expected, abs=2)


def test_pixels_agree_with_side_view(kitchen):
    expected = (side_view(torch.tensor(kitchen.task.route)).numpy() + 1) * [320, 240]
    assert kitchen.pixels(kitchen.task.route, (480, 640)) == pytest.approx(expected, abs=1e-3)


def test_a_lookalike_differs_in_the_one_thing(kitchen):
    shape, size = (load_kitchen(3, shape=change) for change in ("shape", "size"))
    assert shape.task.layout.shape != size.task.layout.shape == kitchen.task.layout.shape
    assert shape.sim.obstacle.centre == pytest.approx(kitchen.sim.obstacle.centre, abs=0.02)
    assert 0.001 < np.abs(size.sim.obstacle.high - kitchen.sim.obstacle.high).max() < 0.06
    for other in (shape, size):
        for part in ("route", "start_joints", "goal_joints"):
            assert np.array_equal(getattr(other.task, part), getattr(kitchen.task, part))


def test_frames_and_states_at_other_poses_leave_the_arm_alone(kitchen):
    task, before = kitchen.task, kitchen.sim.snapshot()
    poses = [[task.goal_joints, task.start_joints]]
    assert kitchen.state(poses).hand == pytest.approx(task.route[None, [-1, 0]], abs=1e-4)
    assert np.array_equal(kitchen.frames(poses)[0, 1], kitchen.frames())
    assert np.array_equal(kitchen.sim.snapshot(), before)


def test_a_copy_for_a_worker_is_in_the_same_state(kitchen):
    fresh = kitchen.key
    kitchen.sim.fault = Fault("half_gain")
    kitchen.sim.move([0, 0, 0.04])
    twin = pickle.loads(pickle.dumps(kitchen))
    assert kitchen.key[-1] is not None and fresh[-1] is None
    assert np.array_equal(twin.sim.move([0, 0, 0.04]).joints, kitchen.sim.move([0, 0, 0.04]).joints)
