"""Any task works through the same episode loop, scorer, environment, collector and film."""

import io

import av
import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from puck_task import PUCK, PuckProbe, PuckWorld

from owpa_utils.api import (
    CEM,
    Arcs,
    Descent,
    broken_probe_promises,
    declared_cost,
    drive,
    encode,
    execute,
    fact,
    film,
    from_jpeg,
    judge,
    load_kitchen,
    load_monitor,
    photograph,
    run_episode,
    task_facts,
)
from owpa_utils.api.pictures import FRAMES_A_MOVE, RATE
from owpa_utils.sim.task import TASKS
from owpa_utils.training.collect import episodes
from owpa_utils.training.lerobot import write_dataset

REACH, SMALL, LEFT = "owpa_utils.api:OwpaReach-v0", (24, 32), [[0, 0.04]] * 3


@pytest.fixture
def table(monkeypatch):
    monkeypatch.setitem(TASKS, "puck", "puck_task:build")
    return load_kitchen(0, task="puck")


def decoded(content):
    with av.open(io.BytesIO(content)) as video:
        return np.array([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])


def test_an_object_moves_only_when_pushed_and_is_put_back(table):
    start, away = table.state().positions[PUCK], execute(table, [[0, -0.05]])
    assert away.hands[1] - away.hands[0] == pytest.approx([0, -0.05, 0], abs=1e-3)
    assert away.state().positions[PUCK][-1] == pytest.approx(start, abs=1e-3)
    assert not away.moves[0].hit_kitchen  # though the puck touches the counter
    pushed = execute(table, LEFT)
    assert pushed.state().positions[PUCK][-1, 1] > 0.05
    assert np.array_equal(execute(table, LEFT).poses, pushed.poses)
    turned = fact("facing", thing=PUCK, heading=1.5, tolerance=0.2)
    assert judge(pushed, [*task_facts(table), turned]).slacks[turned] < -1


@pytest.mark.parametrize("planner", [CEM(64, 8, 4, 3, 3), Arcs(), Descent()])
def test_every_planner_pushes_it_to_its_goal(table, planner):
    world, probe = PuckWorld(table), PuckProbe()
    assert broken_probe_promises(probe, encode(table, world, [table.sim.joints] * 2)) == []
    episode = run_episode(table, world, declared_cost(table, probe), planner, load_monitor())
    assert episode.rollout.actions.shape[1] == 2
    assert episode.start_distance > 0.07
    assert episode.success and not episode.contact


def test_it_is_collected_and_filmed(table, tmp_path):
    (recorded,) = episodes(table, 1, 3, SMALL)
    truth, names = recorded["columns"]["observation.environment_state"]
    assert recorded["columns"]["action"][1] == ["dx", "dy"]
    assert truth[-1, names.index("puck_y")] > 0.02
    write_dataset(tmp_path, [recorded], 1, "panda")
    table.reset()
    assert decoded(film(execute(table, LEFT), (48, 64))).shape[1:] == (48, 64, 3)


def test_it_is_an_environment(table):
    env = gymnasium.make(REACH, task="puck", size=SMALL)
    check_env(env.unwrapped)
    _, info = env.reset(seed=0)
    assert env.action_space.shape == (2,)
    while not (step := env.step(np.array([0, 0.4], np.float32)))[2]:
        assert not step[3]
    assert step[4]["is_success"] and step[4][PUCK][1] > info[PUCK][1] + 0.05


@pytest.mark.filterwarnings("error::UserWarning")
def test_reaching_passes_gymnasiums_check():
    check_env(gymnasium.make(REACH, size=SMALL, render_mode="rgb_array").unwrapped)


def test_an_environment_is_reproducible_by_seed():
    def played(seed):
        env = gymnasium.make(REACH, size=SMALL, steps=1)
        return [env.reset(seed=seed), env.step(np.float32([0, 0, 0.1])), env.reset()]

    first = played(3)
    assert data_equivalence(first, played(3), exact=True)
    assert not data_equivalence(first[0][0], played(4)[0][0])
    assert first[1][2:4] == (False, True)
    assert first[0][1]["seed"] == 3 and 10_000 <= first[2][1]["seed"] < 90_000


@pytest.mark.parametrize(("path", "success"), [("via", True), ("direct", False)])
def test_rewards_add_up_to_the_score_and_contact_ends_the_episode(kitchen, path, success):
    env, total = gymnasium.make(REACH, size=SMALL), 0
    _, info = env.reset(seed=3)
    start = info["distance"]
    for point in kitchen.task.waypoints(path):
        _, reward, ended, _, info = env.step((point - info["hand"]) / 0.3)
        total += reward
        if ended:
            break
    assert (ended, info["is_success"], info["contact"]) == (True, success, not success)
    assert total == pytest.approx(1 - info["distance"] / start)


def test_a_photograph_is_the_frame(kitchen):
    poses = [kitchen.task.start_joints, kitchen.task.goal_joints]
    photos = photograph(kitchen, poses, quality=95)
    assert list(photos) == ["side", "wrist"]
    pictures = np.array([[from_jpeg(jpeg) for jpeg in row] for row in photos.to_numpy()], int)
    assert np.abs(pictures - kitchen.frames(poses)).mean() < 3


def test_a_film_shows_each_move_side_by_side_and_marks_contact(kitchen):
    free, hit = drive(kitchen, kitchen.task.route[1:2]), drive(kitchen, [kitchen.task.goal] * 2)
    frames = decoded(film({"a": free, "b": hit}, (96, 128), {"a": [kitchen.task.route[1:]]}))
    assert frames.shape == (2 * FRAMES_A_MOVE + RATE, 96, 256, 3)
    assert frames[-1, 2, 2, 0] < 40 < 170 < frames[-1, 2, 130, 0]
    still = kitchen.frames(free.joints[-1], (96, 128))[0].astype(int)
    assert np.median(np.abs(frames[-1, 30:, :128] - still[30:])) < 8
