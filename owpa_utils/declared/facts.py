"""The kinds of fact. Each knows its own slack, which costs, plan checks and the scorer all call.

A new kind is one class with a `kind` of its own.
"""

import math
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, ValidationError

from owpa_utils.declared.geometry import Length, Point, SceneFacts, Strict, box_distance
from owpa_utils.errors import OwpaError, having, one_of
from owpa_utils.sim.arrays import finite
from owpa_utils.sim.kitchens import Kitchen
from owpa_utils.sim.task import HAND, State

Name = Annotated[str, Field(max_length=60)]
KINDS: dict[str, type[Fact]] = {}


class RefusedError(OwpaError):
    """The engine cannot act on a fact. The message names it."""


class Fact(Strict):
    """A guardrail, which must hold along the whole path, unless it is a `GoalFact`."""

    @classmethod
    def __pydantic_init_subclass__(cls, **_: Any) -> None:
        if kind := cls.model_fields.get("kind"):
            KINDS.update(dict.fromkeys(getattr(kind.annotation, "__args__", ()), cls))

    def slack(self, state: State, scene: SceneFacts | None) -> Any:
        """Metres or radians to spare `[...]`, from a state of tensors; zero or less if broken."""
        raise NotImplementedError

    def _find(self, name: str, *known: Any) -> Any:
        for table in known:
            if name in table:
                return table[name]
        names = ", ".join(sorted({each for table in known for each in table})) or "nothing"
        raise RefusedError(f"cannot read {vars(self)['kind']} of {name!r}; known are: {names}")


class GoalFact(Fact):
    """Must hold at the end: its `error` is then within its tolerance."""

    metres_each: ClassVar[float] = 1.0  # what one unit of its error counts for in a cost

    @property
    def allowed(self) -> float:
        """The tolerance, in the error's unit."""
        raise NotImplementedError

    def error(self, state: State) -> Any:
        """How far `[...]` a state of tensors is from it."""
        raise NotImplementedError

    def slack(self, state: State, scene: SceneFacts | None) -> Any:
        return self.allowed - self.error(state)


class At(GoalFact):
    kind: Literal["at"]
    thing: Name
    place: Point
    tolerance: Length

    @property
    def allowed(self) -> float:
        return self.tolerance.metres

    def error(self, state: State) -> Any:
        position = self._find(self.thing, state.positions)
        return (position - position.new_tensor(self.place.array)).norm(dim=-1)


class Facing(GoalFact):
    metres_each: ClassVar[float] = 0.1  # how far a point 10 cm from the middle moves in a radian
    kind: Literal["facing"]
    thing: Name
    heading: float  # radians about z
    tolerance: Annotated[float, Field(gt=0)]

    @property
    def allowed(self) -> float:
        return self.tolerance

    def error(self, state: State) -> Any:
        turn = self._find(self.thing, state.headings) - self.heading
        return ((turn + math.pi) % math.tau - math.pi).abs()


class NoContact(Fact):
    """The arm keeps more than `margin` from the `object`. `no_contact` makes one."""

    kind: Literal["no_contact"]
    object: Name
    margin: Length

    def slack(self, state: State, scene: SceneFacts | None) -> Any:
        found = self._find(self.object, state.clearances, scene.objects if scene else {})
        if self.object not in state.clearances:
            found = box_distance(state.hand, *found.swept())
        return found - self.margin.metres


class KeepOut(Fact):
    kind: Literal["keep_out"]
    region: Name

    def slack(self, state: State, scene: SceneFacts | None) -> Any:
        region = self._find(self.region, scene.regions if scene else {})
        return box_distance(state.hand, *region.swept())


class HeightLimit(Fact):
    kind: Literal["stay_below", "stay_above"]
    height: Length

    def slack(self, state: State, scene: SceneFacts | None) -> Any:
        above = state.hand[..., 2] - self.height.metres
        return above if self.kind == "stay_above" else -above


def fact(kind: str, **fields: Any) -> Any:
    """A fact of any kind, such as `fact("stay_below", height={"value": 1.3, "unit": "m"})`."""
    try:
        return KINDS[one_of("kind of fact", kind, KINDS)].model_validate({"kind": kind, **fields})
    except ValidationError as error:
        first = error.errors()[0]
        raise OwpaError(f"{kind}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from error


def at(place: Any, tolerance: float = 0.02, thing: str = HAND) -> At:
    """The goal that a thing ends within `tolerance` metres of `place` `[3]`."""
    place = finite("a place", place, 3)
    point = {axis: round(float(value), 4) for axis, value in zip("xyz", place, strict=True)}
    return fact("at", thing=thing, place=point, tolerance={"value": tolerance, "unit": "m"})


def no_contact(name: str, margin: float = 0.0) -> NoContact:
    """The guardrail that the arm keeps more than `margin` metres from the thing of that name."""
    return fact("no_contact", object=name, margin={"value": margin, "unit": "m"})


def task_facts(kitchen: Kitchen) -> list[Fact]:
    """What the kitchen's own task asks. For reaching: the goal, then its two guardrails."""
    return [fact(**fields) for fields in having("the kitchen", kitchen, "task").task.facts()]
