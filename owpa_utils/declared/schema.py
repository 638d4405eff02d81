"""What a writer must answer with. An answer is data, never code."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field, ValidationError

from owpa_utils.declared.facts import Fact, HeightLimit, KeepOut, NoContact, at
from owpa_utils.declared.geometry import Length, Point, Strict
from owpa_utils.errors import OwpaError

Guardrail = NoContact | KeepOut | HeightLimit


class Goal(Strict):
    hand_at: Point
    tolerance: Length


class Declaration(Strict):
    """A writer's answer: a goal for the hand, its guardrails, and waypoints in metres."""

    kind: Literal["task"]
    goal: Goal
    guardrails: Annotated[list[Guardrail], Field(max_length=6)]
    plan: Annotated[list[Point], Field(min_length=1, max_length=8)]  # after the start

    @property
    def facts(self) -> list[Fact]:
        """The goal, then the guardrails."""
        return [at(self.goal.hand_at.array, self.goal.tolerance.metres), *self.guardrails]


class Refusal(Strict):
    kind: Literal["refusal"]
    reason: Literal["impossible", "ambiguous"]


class Answer(Strict):
    answer: Declaration | Refusal


def reach(target: np.ndarray, *guardrails: Guardrail, tolerance: float = 0.02) -> Declaration:
    """The answer for a reach to `target` `[3]`, with the straight line as its plan."""
    if not all(isinstance(each, Guardrail) for each in guardrails):
        raise OwpaError(f"each guardrail is a fact such as no_contact(name): {guardrails!r:.60}")
    fact = at(target, tolerance)
    goal = Goal(hand_at=fact.place, tolerance=fact.tolerance)
    return Declaration(kind="task", goal=goal, guardrails=list(guardrails), plan=[goal.hand_at])


def read_answer(text: str) -> Declaration | Refusal | None:
    """A writer's text as data. None if it does not fit the schema, as when it was cut short."""
    try:
        return Answer.model_validate_json(text).answer
    except ValidationError:
        return None
