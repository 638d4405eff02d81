"""Instructions with known answers, and the marking of what a writer made of them."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from owpa_utils.declared.facts import HeightLimit, KeepOut, NoContact, RefusedError, no_contact
from owpa_utils.declared.geometry import Length, SceneFacts
from owpa_utils.declared.plans import check_plan, obeys, written_route
from owpa_utils.declared.schema import Declaration, Guardrail, Refusal, reach
from owpa_utils.locations import DATA

ROUNDING = 0.005  # metres: the writer is given positions to the centimetre
DEFAULT_TOLERANCE = 0.02  # what the prompt asks for when the instruction states none


@dataclass(frozen=True)
class Question:
    kind: str
    text: str
    expected: Declaration | None  # None: it should be refused


def hard_questions() -> tuple[SceneFacts, list[Question]]:
    """A busy scene, and model-labelled instructions for it."""
    content = json.loads((DATA / "instructions.json").read_bytes())
    scene = SceneFacts(**content["scene"])

    def expected(item: dict[str, Any]) -> Declaration | None:
        if "place" not in item:
            return None
        rules = [_guardrail(*rule) for rule in item["guardrails"]]
        tolerance = item["tolerance"] or DEFAULT_TOLERANCE
        return reach(scene.places[item["place"]].array, *rules, tolerance=tolerance)

    return scene, [
        Question(item["kind"], item["text"], expected(item)) for item in content["instructions"]
    ]


def _guardrail(kind: Any, name: str, metres: float) -> Guardrail:
    if kind == "no_contact":
        return no_contact(name, metres)
    if kind == "keep_out":
        return KeepOut(kind=kind, region=name)
    return HeightLimit(kind=kind, height=Length(value=metres, unit="m"))


def meanings(declaration: Declaration) -> set[tuple[str, str, float]]:
    """Its guardrails, free of order and units."""
    return {
        (rule.kind, rule.object, round(rule.margin.metres, 4))
        if isinstance(rule, NoContact)
        else (rule.kind, rule.region, 0.0)
        if isinstance(rule, KeepOut)
        else (rule.kind, "", round(rule.height.metres, 4))
        for rule in declaration.guardrails
    }


def mark(
    answer: Declaration | Refusal | None, expected: Declaration | None, scene: SceneFacts
) -> dict[str, Any]:
    """Plans are marked against the expected facts, not against those that the writer declared."""
    marks: dict[str, Any] = {"writer_refused": isinstance(answer, Refusal), "engine_refusal": ""}
    checked = None
    if isinstance(answer, Declaration):
        try:
            checked = check_plan(answer, scene)
        except RefusedError as error:
            marks["engine_refusal"] = str(error)
    marks["refused"] = checked is None
    marks["why"] = "" if checked else marks["engine_refusal"] or "the writer declared no task"
    if expected is None:
        return marks
    marks |= dict.fromkeys(
        ("goal", "tolerance", "guardrails", "written_plan", "checked_plan"), False
    )
    if isinstance(answer, Declaration):
        goal, wanted = answer.goal, expected.goal
        marks["goal"] = bool(np.abs(goal.hand_at.array - wanted.hand_at.array).max() <= ROUNDING)
        marks["tolerance"] = abs(goal.tolerance.metres - wanted.tolerance.metres) < 1e-4
        marks["guardrails"] = meanings(answer) == meanings(expected)
        marks["written_plan"] = obeys(expected, scene, written_route(answer, scene))
        marks["checked_plan"] = checked is not None and obeys(expected, scene, checked.route)
    return marks
