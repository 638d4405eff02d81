"""Turns declared facts into a cost on a candidate's path. Its slack is differentiable."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from owpa_utils.declared.schema import (
    Declaration,
    Extent,
    Guardrail,
    HeightLimit,
    KeepOut,
    NoContact,
    SceneFacts,
)
from owpa_utils.errors import OwpaError

# The gripper's box around the grip site, at the orientation that the task holds.
HAND_LOW, HAND_HIGH = np.array([-0.06, -0.105, -0.015]), np.array([0.025, 0.105, 0.10])
LAST = 10.0  # added to a violator's cost; longer than any distance in the workspace


class RefusedError(OwpaError):
    """The engine cannot act on a fact. The message names it."""


@dataclass(frozen=True)
class Outcome:
    """Facts along each candidate's path: the simulator's, or those that a probe reads."""

    hand: Tensor  # [candidate, point, 3]
    clearance: Mapping[str, Tensor] = field(default_factory=dict)  # [candidate, point], by object


def swept(extent: Extent) -> tuple[np.ndarray, np.ndarray]:
    """The box of hand positions at which the gripper overlaps `extent`."""
    return extent.low.array - HAND_HIGH, extent.high.array - HAND_LOW


def box_distance(points: Tensor, low: np.ndarray, high: np.ndarray) -> Tensor:
    """Signed distance `[...]` from points `[..., 3]` to a box; negative inside it."""
    beyond = torch.maximum(points.new_tensor(low) - points, points - points.new_tensor(high))
    outside = torch.linalg.vector_norm(beyond.clamp_min(0), dim=-1)
    return outside + beyond.amax(-1).clamp_max(0)


class Engine:
    """`scene` gives the boxes that may be used; `readable` names the clearances in an `Outcome`."""

    def __init__(
        self, declaration: Declaration, scene: SceneFacts, readable: Collection[str] = ()
    ) -> None:
        self.declaration, self.scene = declaration, scene
        self.target = declaration.goal.hand_at.array
        for rule in declaration.guardrails:
            if isinstance(rule, NoContact) and rule.object not in {*readable, *scene.objects}:
                known = ", ".join(sorted({*readable, *scene.objects})) or "nothing"
                raise RefusedError(
                    f"cannot read no_contact with {rule.object!r}; clearance is known for: {known}"
                )
            if isinstance(rule, KeepOut) and rule.region not in scene.regions:
                raise RefusedError(f"cannot read keep_out of {rule.region!r}: no such region")

    def distance(self, outcome: Outcome) -> Tensor:
        """From each candidate's last hand position to the goal, `[candidate]`."""
        end = outcome.hand[:, -1]
        return torch.linalg.vector_norm(end - end.new_tensor(self.target), dim=-1)

    def slack(self, outcome: Outcome) -> Tensor:
        """Metres to spare on the tightest guardrail, `[candidate, point]`; negative if broken."""
        spare = [self._slack(rule, outcome) for rule in self.declaration.guardrails]
        return torch.stack([torch.ones_like(outcome.hand[..., 0]), *spare]).amin(0)

    def cost(self, outcome: Outcome) -> Tensor:
        """Distance to the goal `[candidate]`, with every violator after every other candidate."""
        return self.distance(outcome) + LAST * (self.slack(outcome).amin(1) <= 0)

    def _slack(self, rule: Guardrail, outcome: Outcome) -> Tensor:
        if isinstance(rule, HeightLimit):
            above = outcome.hand[..., 2] - rule.height.metres
            return above if rule.kind == "stay_above" else -above
        if isinstance(rule, KeepOut):
            return box_distance(outcome.hand, *swept(self.scene.regions[rule.region]))
        if rule.object in outcome.clearance:
            return outcome.clearance[rule.object] - rule.margin.metres
        box = swept(self.scene.objects[rule.object])
        return box_distance(outcome.hand, *box) - rule.margin.metres
