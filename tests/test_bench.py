"""The benchmarks compare like with like. Nothing here asserts a time."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from owpa_utils.bench import suite
from owpa_utils.bench.peers import FAN, FANS, SOLVERS, TUNING, Peer, import_solvers, planner_of
from owpa_utils.bench.search_round import compare_rounds
from owpa_utils.bench.thrifty import Thrifty
from owpa_utils.bench.tuning import LADDERS, passing, tune
from owpa_utils.errors import OwpaError
from owpa_utils.locations import DATA, ROOT
from owpa_utils.planning.descent import Arcs
from owpa_utils.planning.problem import Problem
from owpa_utils.sim.seeds import group_of, parse_seeds

PEERS = ROOT / ".venv-peers"
END = np.array([0.1, -0.3, 0.05])
needs_peers = pytest.mark.skipif(not PEERS.is_dir(), reason="`make peers` installs the baselines")


def problem_with(seen, floor=0.0):
    """The cost is `floor`, and the first waypoint's distance from a point above the route."""

    def evaluate(actions):
        seen.append(actions.detach().numpy())
        return floor + (actions[:, 0] - torch.tensor([0.0, -0.05, 0.2])).norm(dim=1)

    return Problem(evaluate, np.random.default_rng(0), 18, routes=[END[None]])


@pytest.mark.parametrize(("floor", "fans"), [(0, 1), (5, 3)])
def test_thrifty_stops_at_the_first_fan_that_is_good_enough(floor, fans):
    seen = []
    plan = Thrifty(fans=3)(problem_with(seen, floor))
    assert len(seen) == fans
    assert plan.sum(axis=0) == pytest.approx(END)


def test_one_thrifty_fan_is_arcs():
    plan = Thrifty(first_arcs=12, fans=1)(problem_with([]))
    assert np.array_equal(plan, Arcs(first_arcs=12)(problem_with([])))


@pytest.mark.parametrize("legs", [0, 1, 3])
def test_thrifty_follows_its_plan_to_where_the_goal_now_is(legs):
    seen, previous, near = [], np.full((legs, 3), 0.05), END / 2  # one move from any waypoint
    plan = Thrifty()(replace(problem_with(seen), previous=previous, first=False, routes=[[near]]))
    assert not seen
    assert plan.sum(axis=0) == pytest.approx(near)
    assert np.allclose(plan[: max(legs - 1, 0)], previous[:-1])


def test_thrifty_searches_again_when_its_plan_is_dropped():
    seen = []
    Thrifty()(replace(problem_with(seen), first=False))
    assert seen


@pytest.mark.parametrize("bad", [{"fans": 0}, {"enough": -1}])
def test_thrifty_refuses_bad_settings(bad):
    with pytest.raises(OwpaError, match=next(iter(bad))):
        Thrifty(**bad)


@needs_peers
@pytest.mark.parametrize("solver", SOLVERS)
def test_a_peer_gets_our_proposals_and_improves_on_the_best(solver):
    import_solvers(PEERS)
    ours, theirs, problem = [], [], problem_with([])
    fan = Thrifty(fans=1, stride=0.3)(problem_with(ours))
    plan = Peer(solver=solver, samples=32, spread=0.03, stride=0.3)(problem_with(theirs))
    assert np.array_equal(theirs[0], ours[0])
    assert theirs[1][0] == pytest.approx(fan, abs=1e-6)
    assert plan.sum(axis=0) == pytest.approx(END, abs=1e-6)
    assert problem.cost(plan[None]) < problem.cost(fan[None])


def test_the_published_settings_were_tuned_on_validation_kitchens_only():
    tuning, bench = (json.loads(path.read_bytes()) for path in (TUNING, DATA / "bench.json"))
    assert {group_of(seed) for seed in parse_seeds(tuning["seeds"])} == {"validation"}
    assert bench["seeds"] == list(range(200, 250))
    assert set(tuning["chosen"]) == {FANS, FAN, *SOLVERS}
    tried = {run["planner"]: run["settings"] for run in bench["planner_runs"]}
    passed = [(t["side"], t["settings"]) for t in tuning["trials"] if passing(t)]
    for side, settings in tuning["chosen"].items():
        assert tried[side] == settings
        assert (side, settings) in passed
        assert any((side, settings) in ladder for ladder in LADDERS)
    assert planner_of(FANS, tuning["chosen"][FANS]) == Thrifty()


def test_tuning_stops_at_the_first_rung_that_passes():
    record = tune([[(FAN, {"first_arcs": n}) for n in (4, 8)]], [90_001])
    assert record["chosen"] == {FAN: {"first_arcs": 4}}
    assert [trial["kitchens"] for trial in record["trials"]] == [1]


def test_the_plain_round_ranks_as_ours_does():
    assert compare_rounds(3, candidates=16)["round_spearman"] > 0.98


def test_without_peers_only_the_round_is_timed(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(suite, "ROOT", tmp_path)
    monkeypatch.setattr(suite, "compare_rounds", lambda seed: {"round_speedup": 1})
    assert set(suite.run_benchmarks([3], None, None)) == {"machine", "seeds", "round_speedup"}
    assert "make peers" in capsys.readouterr().err
    for only in ("step", "planner"):
        with pytest.raises(OwpaError, match="make peers"):
            suite.run_benchmarks([3], [only], None)
