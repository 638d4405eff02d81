import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from owpa_utils.declared import plans
from owpa_utils.declared.engine import Engine
from owpa_utils.declared.facts import HeightLimit, KeepOut, RefusedError, at, fact, no_contact
from owpa_utils.declared.geometry import Extent, Length, Point, SceneFacts, box_distance
from owpa_utils.declared.marking import hard_questions, mark
from owpa_utils.declared.schema import Refusal, reach, read_answer
from owpa_utils.sim.task import HAND, State

START, GOAL = np.array([0.4, 0.24, 1.1]), np.array([0.4, -0.24, 1.1])
AT_START = State({HAND: torch.tensor(START)[None, None]})


def scene(top=1.2, front=0.3):
    box = Extent(low=Point(x=front, y=-0.08, z=0.9), high=Point(x=0.6, y=0.08, z=top))
    return SceneFacts(hand=Point.of(START), places={}, objects={"box": box}, regions={"zone": box})


def below(metres):
    return HeightLimit(kind="stay_below", height=Length(value=100 * metres, unit="cm"))


@pytest.mark.parametrize(("value", "unit"), [(25.4, "mm"), (2.54, "cm"), (0.0254, "m"), (1, "in")])
def test_units(value, unit):
    assert Length(value=value, unit=unit).metres == pytest.approx(0.0254)


def test_box_distance_is_signed():
    points = torch.tensor([[0.5, 0.5, 0.4], [4, 5, 0.5], [0.5, 0.5, 3]])
    assert box_distance(points, np.zeros(3), np.ones(3)).tolist() == pytest.approx([-0.4, 5, 2])


@pytest.mark.parametrize(
    ("rule", "slack"),
    [
        (no_contact("box", 0.02), 0.24 - 0.105 - 0.08 - 0.02),
        (KeepOut(kind="keep_out", region="zone"), 0.24 - 0.105 - 0.08),
        (below(1.25), 0.15),
        (HeightLimit(kind="stay_above", height=Length(value=1.25, unit="m")), -0.15),
    ],
)
def test_each_kind_of_fact_has_a_slack(rule, slack):
    assert Engine(reach(GOAL, rule), scene()).slack(AT_START).item() == pytest.approx(slack)


@pytest.mark.parametrize(
    ("declared", "slack"),
    [
        (at(START + np.array([0.03, 0, 0.04]), 0.02), -0.03),
        (at([1, 2, 3.01], 0.03, "puck"), 0.02),
        (fact("facing", thing="puck", heading=-3.1, tolerance=0.2), 0.2 - (2 * np.pi - 6.2)),
        (no_contact("box", 0.01), 0.06),  # a clearance in the state comes before the scene's box
    ],
)
def test_a_fact_reads_its_own_part_of_the_state(declared, slack):
    state = State({HAND: START, "puck": [1.0, 2, 3]}, {"box": 0.07}, {"puck": 3.1})
    assert declared.slack(state.map(torch.tensor), scene()).item() == pytest.approx(slack, abs=1e-6)


@given(st.lists(st.tuples(st.floats(0, 0.8), st.floats(-0.1, 0.1)), min_size=2, max_size=10))
def test_violators_come_last(candidates):
    distance, clearance = torch.tensor(candidates, dtype=torch.float64).T
    hand = torch.tensor(GOAL) + distance[:, None, None] * torch.tensor([0.0, 1, 0])
    engine = Engine(reach(GOAL, no_contact("x")), scene())
    order = engine.cost(State({HAND: hand}, {"x": clearance[:, None]})).argsort()
    assert (clearance[order] <= 0).int().diff().ge(0).all()


@pytest.mark.parametrize("rule", [no_contact("kettle"), KeepOut(kind="keep_out", region="kettle")])
def test_an_unreadable_fact_is_refused_by_name(rule):
    with pytest.raises(RefusedError, match=f"{rule.kind}.*'kettle'"):
        Engine(reach(GOAL, rule), scene()).slack(AT_START)
    with pytest.raises(RefusedError, match=f"{rule.kind}.*'kettle'"):
        plans.check_plan(reach(GOAL, rule), scene())


@given(st.floats(1.12, 1.35), st.floats(0.25, 0.4), st.floats(0, 0.04))
def test_a_repaired_plan_obeys_and_is_then_left_alone(top, front, margin):
    facts, room = reach(GOAL, no_contact("box", margin)), scene(top, front)
    plan = plans.check_plan(facts, room)
    assert plan.repaired
    assert plans.box_margin(plan.route, room.objects["box"]) > margin
    rewritten = facts.model_copy(update={"plan": [Point.of(p) for p in plan.route[1:]]})
    assert not plans.check_plan(rewritten, room).repaired


def test_a_height_limit_sends_the_route_round_the_front():
    route = plans.check_plan(reach(GOAL, no_contact("box"), below(1.15)), scene(1.14)).route
    assert route[:, 2].max() < 1.15
    assert route[:, 0].min() < 0.3


@pytest.mark.parametrize(
    ("facts", "room", "cause"),
    [
        (reach(np.array([2, 0, 1])), scene(), "out of the arm's reach"),
        (reach(np.array([0.4, 0, 1.1]), no_contact("box")), scene(), "goal itself"),
        (reach(GOAL, no_contact("box"), below(1.15)), scene(front=-0.5), "no route"),
    ],
)
def test_impossible_tasks_are_refused(facts, room, cause):
    with pytest.raises(RefusedError, match=cause):
        plans.check_plan(facts, room)


def test_the_known_answers_earn_full_marks_and_wrong_ones_do_not():
    room, questions = hard_questions()
    assert len(questions) >= 40
    for question in questions:
        if (expected := question.expected) is None:
            assert mark(Refusal(kind="refusal", reason="ambiguous"), None, room)["refused"]
            continue
        marks = mark(expected, expected, room)
        assert all(marks[k] for k in ("goal", "tolerance", "guardrails", "checked_plan")), question
        wrong = mark(reach(room.hand.array, below(1.9), tolerance=0.1), expected, room)
        assert not any(wrong[k] for k in ("goal", "tolerance", "guardrails", "checked_plan"))


@pytest.mark.parametrize(
    "text",
    [
        "",
        '{"answer":{"kind":"task"',
        "__import__('os')",
        '{"answer":{"kind":"refusal","reason":"ambiguous","run":"ls"}}',
    ],
)
def test_text_outside_the_schema_is_no_answer(text):
    assert read_answer(text) is None
