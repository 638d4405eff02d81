"""What a writer is told, and the typed facts it must answer with. An answer is data, never code."""

from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

OBSTACLE, KITCHEN = "coffee machine", "kitchen"
INSTRUCTION = (
    "bring the hand to the target on the far side of the coffee machine without touching it"
)
METRES = {"mm": 0.001, "cm": 0.01, "m": 1.0, "in": 0.0254}
Coordinate = Annotated[float, Field(ge=-10, le=10)]
Name = Annotated[str, Field(max_length=60)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Point(Strict):
    """Metres in the robot's base frame: x forward, y left, z up from the floor."""

    x: Coordinate
    y: Coordinate
    z: Coordinate

    @classmethod
    def of(cls, xyz: np.ndarray, decimals: int = 4) -> Point:
        x, y, z = np.round(xyz, decimals).tolist()
        return cls(x=x, y=y, z=z)

    @property
    def array(self) -> np.ndarray:
        return np.array([self.x, self.y, self.z])


class Length(Strict):
    """A length in the instruction's own unit. The engine converts it, not the writer."""

    value: Annotated[float, Field(ge=0, le=10_000)]
    unit: Literal["mm", "cm", "m", "in"]

    @property
    def metres(self) -> float:
        return self.value * METRES[self.unit]


class Goal(Strict):
    hand_at: Point
    tolerance: Length


class NoContact(Strict):
    kind: Literal["no_contact"]
    object: Name
    margin: Length


class KeepOut(Strict):
    kind: Literal["keep_out"]
    region: Name


class HeightLimit(Strict):
    kind: Literal["stay_below", "stay_above"]
    height: Length


Guardrail = NoContact | KeepOut | HeightLimit


class Declaration(Strict):
    kind: Literal["task"]
    goal: Goal
    guardrails: Annotated[list[Guardrail], Field(max_length=6)]
    plan: Annotated[list[Point], Field(min_length=1, max_length=8)]  # after the start


class Refusal(Strict):
    kind: Literal["refusal"]
    reason: Literal["impossible", "ambiguous"]


class Answer(Strict):
    answer: Declaration | Refusal


class Extent(Strict):
    low: Point
    high: Point


class SceneFacts(Strict):
    """The first scene, as the writer sees it."""

    hand: Point
    places: dict[str, Point]
    objects: dict[str, Extent] = {}
    regions: dict[str, Extent] = {}

    def describe(self) -> str:
        def text(point: Point) -> str:
            return f"x={point.x:.2f} y={point.y:.2f} z={point.z:.2f}"

        lines = [f"hand: {text(self.hand)}"]
        lines += [f"place {name}: {text(point)}" for name, point in self.places.items()]
        for kind, boxes in (("object", self.objects), ("region", self.regions)):
            lines += [f"{kind} {n}: from {text(b.low)} to {text(b.high)}" for n, b in boxes.items()]
        return "\n".join(lines)


def no_contact(name: str, margin: float = 0.0) -> NoContact:
    return NoContact(kind="no_contact", object=name, margin=Length(value=margin, unit="m"))


def reach(target: np.ndarray, *guardrails: Guardrail, tolerance: float = 0.02) -> Declaration:
    """The facts of a reach to `target` `[3]`, with the straight line as its plan."""
    goal = Goal(hand_at=Point.of(target), tolerance=Length(value=tolerance, unit="m"))
    return Declaration(kind="task", goal=goal, guardrails=list(guardrails), plan=[goal.hand_at])
