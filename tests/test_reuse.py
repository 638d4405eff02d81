"""Episodes do not depend on what ran before them, or beside them."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import foreign_model
import numpy as np
import pytest
import torch
from conftest import python

from owpa_utils.api import (
    CEM,
    Cost,
    Descent,
    ImageCost,
    OwpaError,
    declared_cost,
    goal_images,
    load_kitchen,
    run_episode,
)

SEARCH, CHEAP = CEM(8, 2, 1, 1), foreign_model.factory()


class Tracker:
    def __init__(self):
        self.frames, self.itself = 0, self


class Restless(Cost):
    """Keeps state in every way that a user might."""

    wanted, looks = None, 0

    def __init__(self):
        self.seen, self.rng = {"commands": []}, np.random.default_rng(0)
        self.array, self.tensor, self.weights = np.zeros(1), torch.zeros(3), [1.0]
        self.tracker = Tracker()

    def observe(self, features, command):
        self.seen["commands"].append(command)
        self.array += 1
        self.tensor += 0.02
        self.looks += 1
        self.tracker.frames += 1
        self.noise = self.rng.normal(0, 0.05)

    def __call__(self, imagined, actions):
        count = len(self.seen["commands"]) + self.array.item() + self.looks + self.tracker.frames
        aim = self.weights[0] * (self.tensor + self.noise - 0.02 * count)
        return (actions[:, 0] - aim).norm(dim=1)


class Sum(Cost):
    def __init__(self, first, *others):
        self.first, self.all, self.wanted = first, [first, *others], first.wanted

    def observe(self, features, command):
        for cost in self.all:
            cost.observe(features, command)

    def __call__(self, imagined, actions):
        return sum(cost(imagined, actions) for cost in self.all)


@pytest.mark.parametrize("kind", ["declared", "image", "own", "wrapped"])
def test_a_cost_used_again_gives_what_a_new_one_gave(kind, kitchen, world, probe):
    def played():
        episode = run_episode(kitchen, world, cost, planner, steps=2)
        return episode.poses

    def planner(problem):
        costs.append(problem.cost(np.full((1, 1, 3), 0.01)).item())
        return SEARCH(problem)

    image, costs = ImageCost(goal_images(kitchen, world, waypoints=True), steps=4), []
    cost = {
        "declared": declared_cost(kitchen, probe),
        "image": image,
        "own": Restless(),
        "wrapped": Sum(declared_cost(kitchen, probe), Sum(Restless())),
    }[kind]
    poses = played()
    for _ in range(2):
        assert np.array_equal(played(), poses)
    assert costs == costs[:2] * 3


def test_a_cost_can_be_read_after_its_episode_and_changed_for_the_next(kitchen):
    used, new = Restless(), Restless()
    run_episode(kitchen, CHEAP, used, SEARCH, steps=2)
    assert used.looks == len(used.seen["commands"]) == 2
    for cost in (used, new):
        cost.weights[0], cost.looks = -1.0, 7
    one, two = (run_episode(kitchen, CHEAP, cost, SEARCH, steps=2) for cost in (used, new))
    assert used.weights == [-1.0]
    assert np.array_equal(one.poses, two.poses)


def test_threads_give_what_one_thread_gives(world, probe):
    def played(seed):
        kitchen = load_kitchen(seed)
        return run_episode(kitchen, world, declared_cost(kitchen, probe), Descent(), steps=2).poses

    seeds = [3, 4, 5, 6]  # more than the renderer keeps
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(played, seeds))
    for seed, poses in zip(seeds, together, strict=True):
        assert np.array_equal(poses, played(seed))


@pytest.mark.parametrize("shared", ["kitchen", "cost", "inner cost"])
def test_two_episodes_at_once_cannot_share_a_kitchen_or_a_cost(kitchen, shared):
    def waiting(problem):
        begun.set()
        finished.wait(60)
        return SEARCH(problem)

    cost, begun, finished = Restless(), threading.Event(), threading.Event()
    other = {"kitchen": Restless(), "cost": cost, "inner cost": Sum(cost)}[shared]
    room = kitchen if shared == "kitchen" else load_kitchen(3)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(run_episode, kitchen, CHEAP, cost, waiting, steps=1)
        assert begun.wait(60)
        with pytest.raises(OwpaError, match=f"this {shared.split()[-1]} is in another episode"):
            run_episode(room, CHEAP, other, SEARCH, steps=1)
        finished.set()
    again = run_episode(room, CHEAP, other, SEARCH, steps=1)
    assert np.array_equal(again.poses, first.result().poses)


FORKS = """
import multiprocessing, torch
from owpa_utils.api import Descent, OwpaError, declared_cost, load_kitchen, load_models, run_episode

def played():
    kitchen = load_kitchen(3)
    return run_episode(kitchen, world, declared_cost(kitchen, probe), Descent(), steps=1).distance

def forked():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            return pool.apply_async(played).get(100)
        except OwpaError as error:
            return error

torch.set_num_threads(2)
world, probe = load_models()
torch.ones(10**6).exp()  # starts the threads that a child would wait for
print(forked(), played(), forked(), sep="\\n")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forking is safe on Linux only")
def test_a_forked_process_works_or_says_what_to_use():
    done = python(FORKS)
    assert done.returncode == 0, done.stderr
    before, parent, after = done.stdout.splitlines()
    assert float(before) == pytest.approx(float(parent), abs=1e-3)
    assert 'get_context("spawn")' in after
