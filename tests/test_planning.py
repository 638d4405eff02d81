from dataclasses import replace

import nbformat
import numpy as np
import pytest
import torch

from owpa_utils.api import (
    CEM,
    KITCHEN,
    OBSTACLE,
    Context,
    Cost,
    Descent,
    Fault,
    Problem,
    at,
    declared_cost,
    drive,
    encode,
    execute,
    fact,
    image_distance,
    judge,
    load_monitor,
    look,
    no_contact,
    observe,
    propose,
    run_episode,
    score,
    task_facts,
)
from owpa_utils.latent.device import full_precision
from owpa_utils.planning.paths import arcs, first_stride, with_legs
from owpa_utils.publishing.chapters import chapters
from owpa_utils.sim.scene import Box

TARGET = torch.tensor([0.1, -0.3, 0.05])
MONITOR = load_monitor()


def to_target(steps_left=18):
    return Problem(
        lambda actions: (actions.sum(1) - TARGET).norm(dim=1), np.random.default_rng(0), steps_left
    )


def test_the_first_round_has_robojepas_moments():
    actions = propose(np.random.default_rng(0), 40_000).reshape(-1, 3)
    assert actions.std(axis=0) == pytest.approx([0.087, 0.087, 0.122], abs=1e-3)
    assert np.linalg.norm(actions, axis=1).mean() == pytest.approx(0.15, abs=1e-3)


def test_cem_converges_and_spends_the_papers_budget():
    problem = to_target()
    assert CEM()(problem).sum(axis=0) == pytest.approx(TARGET.numpy(), abs=0.01)
    assert problem.predictor_steps == 15 * 1024 * 5
    late = replace(to_target(steps_left=2), previous=np.zeros((4, 3)), first=False)
    assert CEM()(late).shape == (2, 3)
    assert late.predictor_steps == 10 * 1024 * 2


def test_the_primers_cem_is_the_packages():
    cells = nbformat.read(chapters()["primer"], 4).cells
    source = next(cell.source for cell in cells if cell.source.startswith("def cem("))
    namespace = {"np": np, "propose": propose}
    exec(source.partition("def plan_with")[0], namespace)
    taught, _ = namespace["cem"](to_target().cost, np.random.default_rng(0))
    # The two scale the same draws in another order, which changes only the last bits.
    np.testing.assert_allclose(taught, CEM(256, 12, 10)(to_target()), rtol=0, atol=1e-12)


def test_a_backward_pass_counts_as_two_steps():
    problem = to_target()
    _, gradient = problem.cost_and_gradient(np.zeros((2, 4, 3)))
    assert problem.predictor_steps == 3 * 2 * 4
    assert gradient[0, 0] == pytest.approx((-TARGET / TARGET.norm()).numpy())


@pytest.mark.parametrize("told", [True, False])
def test_descent_finds_the_target_whether_or_not_it_is_told_where(told):
    problem = replace(to_target(), routes=[TARGET.numpy()[None]] if told else [])
    for _ in range(1 if told else 5):  # untold, it homes in over a few steps
        plan = Descent()(problem)
        problem = replace(problem, previous=plan, first=False)
    assert plan.sum(axis=0) == pytest.approx(TARGET.numpy(), abs=0.02)


def test_paths_keep_their_ends():
    rng, end = np.random.default_rng(0), TARGET.numpy()
    assert np.allclose(arcs(np.tile(end, (9, 1)), 4, rng)[:, -1], end)
    for legs in (1, 4, 7):
        path = rng.normal(0, 0.1, (legs, 3))
        assert with_legs(path, 4).shape == (4, 3)
        assert np.array_equal(with_legs(path, 4)[-1], path[-1])
        cut = first_stride(path, 0.05, 100)
        assert np.linalg.norm(cut[0]) <= 0.05 + 1e-9
        assert np.allclose(cut.sum(axis=0), path.sum(axis=0))


def test_image_distance_by_hand():
    features = torch.tensor([[1.0, -3.0], [0.5, 0.5]]).view(2, 1, 1, 2)
    assert image_distance(features, torch.zeros(2, 1, 1, 2)).tolist() == [2.0, 0.5]


def test_the_gradient_through_probe_and_predictor_matches_finite_differences(kitchen, world, probe):
    context, cost = observe(kitchen, world), declared_cost(kitchen, probe)
    look(world, context, cost)
    problem = Problem(lambda actions: score(world, context, cost, actions), None, 18)
    actions = np.array([[[0.01, 0.02, 0.04], [-0.03, 0.0, 0.03]]])
    nudges = 1e-3 * np.eye(6).reshape(6, 2, 3)
    with full_precision():
        gradient = problem.cost_and_gradient(actions)[1].ravel()
        numeric = (problem.cost(actions + nudges) - problem.cost(actions - nudges)) / 2e-3
    assert np.linalg.norm(gradient - numeric) < 0.1 * np.linalg.norm(numeric)


def test_the_cost_drops_the_predictor_only_near_the_goal(kitchen, world, probe):
    far, near = encode(kitchen, world, [kitchen.task.start_joints, kitchen.task.goal_joints])
    cost = declared_cost(kitchen, probe)
    for frame, predicts in ((far, True), (near, False), (far, True)):
        look(world, Context(frame[None]), cost)
        assert (cost.wanted is not None) == predicts


def metres(value):
    return {"value": value, "unit": "m"}


def test_the_scorer_holds_a_rollout_to_the_facts_that_it_is_given(kitchen):
    task, own = kitchen.task, task_facts(kitchen)
    points = task.waypoints("via")
    points[-1, 2] += 0.01
    rollout = drive(kitchen, points)
    truth = kitchen.state(rollout.poses)
    top, room = truth.hand[:, 2].max(), truth.clearances[OBSTACLE].min()
    plain = judge(rollout)
    assert plain.success and not plain.contact
    assert plain.distance == pytest.approx(0.01, abs=0.0012)
    assert plain.start_distance == pytest.approx(np.linalg.norm(task.goal - task.start), abs=2e-4)
    for spare in (0.004, -0.004):
        guardrails = [
            fact("stay_below", height=metres(top + spare)),
            no_contact(OBSTACLE, room - spare),
        ]
        for added in [at(task.goal, plain.distance + spare), *guardrails]:
            scored = judge(rollout, [*own, added])
            assert scored.slacks[added] == pytest.approx(spare)
            assert scored.success == (spare > 0)
            assert scored.broken == (spare < 0 and added in guardrails)


def test_a_touch_breaks_only_the_guardrail_that_names_the_thing(kitchen):
    runs = (execute(kitchen, actions) for actions in propose(kitchen.rng("candidates", 0), 40))
    run = next(r for r in runs if r.touched(OBSTACLE).any() and not r.touched(KITCHEN).any())
    there = at(run.hands[-1])
    assert judge(run, [there, no_contact(OBSTACLE)]).broken
    scored = judge(run, [there, no_contact(KITCHEN)])
    assert scored.success and scored.contact


def test_an_episode_is_scored_on_its_costs_facts_unless_given_others(kitchen, world, probe):
    def rise(_):
        return [[0, 0, 0.03]]

    facts = [at(kitchen.task.start + np.array([0, 0, 0.03]))]
    cost = declared_cost(kitchen, probe, facts, predictor=False)
    episode = run_episode(kitchen, world, cost, rise, steps=1)
    assert episode.success and list(episode.slacks) == facts
    assert not judge(episode).success
    assert not run_episode(kitchen, world, cost, rise, steps=1, facts=task_facts(kitchen)).success
    assert run_episode(kitchen, world, Cost(), rise, steps=1, facts=iter(facts)).success


def test_a_known_good_route_succeeds_and_the_straight_line_does_not(kitchen, world):
    def follow(points):
        aims = iter(points)
        return lambda _: (next(aims) - kitchen.sim.hand)[None]

    route = kitchen.task.route[[1, 2, 3, 4]]
    good = run_episode(kitchen, world, Cost(), follow(route), MONITOR, steps=4)
    assert good.success
    assert good.reward > 0.99
    bad = run_episode(kitchen, world, Cost(), follow(route[[-1] * 4]), MONITOR, steps=4)
    assert bad.contact
    assert not bad.success


def test_a_stuck_robot_replans_then_stops_and_says_why(kitchen, world, probe):
    kitchen.sim.fault = Fault("stuck")
    cost = declared_cost(kitchen, probe, predictor=False)
    events = run_episode(kitchen, world, cost, Descent(), MONITOR).steps["event"]
    assert [event.partition(":")[0] for event in events] == ["replan", "replan", "stop"]
    assert "mm short" in events.iloc[-1]


def test_the_planner_does_not_depend_on_simulator_or_robot_state(
    kitchen, world, probe, monkeypatch
):
    def hands():
        run = run_episode(kitchen, world, declared_cost(kitchen, probe), Descent(), steps=2)
        return run.steps[["x", "y", "z"]].to_numpy()

    honest = hands()
    monkeypatch.setattr(kitchen.sim, "robot_state", lambda: np.full(14, np.nan))
    monkeypatch.setattr(kitchen.sim, "obstacle", Box(np.zeros(3), np.ones(3)))
    monkeypatch.setattr(kitchen.sim, "clearance", lambda: np.nan)
    monkeypatch.setattr(kitchen.sim, "kitchen_clearance", lambda: np.nan)
    kitchen.task.route[:-1] = 5.0  # the start and the solution; only the goal is declared
    assert np.array_equal(hands(), honest)


def test_our_planner_solves_a_new_kitchen_within_its_budget(kitchen, world, probe):
    run = run_episode(kitchen, world, declared_cost(kitchen, probe), Descent(), MONITOR)
    assert run.success
    assert run.distance < 0.015
    assert 0 < run.predictor_steps <= 8400


@pytest.mark.parametrize("routes", [[], [TARGET.numpy()[None]] * 2])
def test_even_an_episode_of_constant_replanning_is_within_the_budget(routes):
    fresh = replace(to_target(), routes=routes)
    Descent()(fresh)
    again = replace(to_target(), routes=routes, steps_left=17, first=False)
    Descent()(again)
    assert fresh.predictor_steps + 17 * again.predictor_steps + 18 <= 8400
