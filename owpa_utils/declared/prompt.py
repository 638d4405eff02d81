"""The messages that every writer receives: the rules, worked examples, and the request."""

import json
from dataclasses import dataclass

from owpa_utils.declared.geometry import SceneFacts
from owpa_utils.errors import OwpaError, having, whole

MAX_INSTRUCTION = 2000  # characters
RULES = """\
You turn an instruction for a robot hand into facts, as JSON. Positions are metres: x forward, \
y left, z up.
goal: copy the position of the place named. The tolerance is 2 cm unless the instruction gives one.
guardrails: one for each restriction in the instruction, and no others. no_contact is for an \
object, with margin 0 unless a distance is given. keep_out is for a region. stay_below and \
stay_above are for heights. Copy numbers and units as given.
plan: waypoints that go round or over what must be avoided, and end at the goal.
Refuse as ambiguous if it is unclear which place is meant. Refuse as impossible if the place is \
not in the scene, or if the restrictions contradict each other or the goal."""

_SCENE = """\
hand: x=0.35 y=0.24 z=1.08
place tray: x=0.38 y=-0.25 z=1.06
place red cup: x=0.21 y=-0.15 z=1.20
place blue cup: x=0.45 y=0.27 z=1.15
object toaster: from x=0.30 y=-0.07 z=0.90 to x=0.55 y=0.08 z=1.16
region wet patch: from x=0.52 y=0.10 z=0.90 to x=0.70 y=0.40 z=1.00"""


def _example(tolerance: tuple[int, str], guardrails: list[dict], *plan: tuple[float, ...]) -> dict:
    points = [dict(zip("xyz", point, strict=True)) for point in plan]
    goal = {"hand_at": points[-1], "tolerance": _length(*tolerance)}
    return {"kind": "task", "goal": goal, "guardrails": guardrails, "plan": points}


def _length(value: float, unit: str) -> dict:
    return {"value": value, "unit": unit}


_EXAMPLES = [
    (
        "move to the red cup to within 6 mm, 3 cm clear of the toaster, outside the wet patch "
        "and under 1.35 m",
        _example(
            (6, "mm"),
            [
                {"kind": "no_contact", "object": "toaster", "margin": _length(3, "cm")},
                {"kind": "keep_out", "region": "wet patch"},
                {"kind": "stay_below", "height": _length(1.35, "m")},
            ],
            (0.21, 0.24, 1.21),
            (0.21, -0.15, 1.2),
        ),
    ),
    ("move to the cup", {"kind": "refusal", "reason": "ambiguous"}),
    ("move to the bread bin", {"kind": "refusal", "reason": "impossible"}),
    (
        "move to the tray and do not hit the toaster",
        _example(
            (2, "cm"),
            [{"kind": "no_contact", "object": "toaster", "margin": _length(0, "cm")}],
            (0.35, 0.24, 1.26),
            (0.38, -0.25, 1.26),
            (0.38, -0.25, 1.06),
        ),
    ),
]


@dataclass(frozen=True)
class Request:
    """An instruction in a scene. Sample 0 takes the likeliest tokens; the others draw, seeded."""

    instruction: str
    scene: SceneFacts
    sample: int = 0

    def __post_init__(self) -> None:
        having("the scene", self.scene, "describe")
        whole("sample", self.sample, 0, 2**32)
        text = self.instruction
        if not isinstance(text, str) or not 0 < len(text.strip()) <= MAX_INSTRUCTION:
            raise OwpaError(f"an instruction must have 1 to {MAX_INSTRUCTION} characters")


def conversation(request: Request) -> list[dict[str, str]]:
    """The turns after `RULES`. All but the last are the same for every request."""
    instruction, scene = " ".join(request.instruction.split()), request.scene
    turns = []
    for index, (asked, answer) in enumerate(_EXAMPLES):
        setting = "Same scene." if index else f"Scene:\n{_SCENE}"
        reply = json.dumps({"answer": answer}, separators=(",", ":"))
        turns += [("user", f"{setting}\nInstruction: {asked}"), ("assistant", reply)]
    turns.append(("user", f"New scene:\n{scene.describe()}\nInstruction: {instruction}"))
    return [{"role": role, "content": content} for role, content in turns]
