"""Turns declared facts into a cost on a candidate's path. Its slack is differentiable."""

from collections.abc import Iterable
from typing import Any

lazy import torch
lazy from torch import Tensor

from owpa_utils.declared.facts import Fact, GoalFact
from owpa_utils.declared.geometry import SceneFacts
from owpa_utils.errors import OwpaError, having
from owpa_utils.sim.task import State

LAST = 10.0  # added to a violator's cost; longer than any distance in the workspace


class Engine:
    """Facts, as measures of paths: states of tensors `[candidate, point]`, read or true.

    `scene` gives the boxes of objects whose clearance the state does not hold, and regions.
    """

    def __init__(self, facts: Iterable[Fact], scene: SceneFacts | None = None) -> None:
        given: Any = getattr(facts, "facts", facts)  # a writer's declaration holds its own
        self.facts, self.scene = list(given) if isinstance(given, Iterable) else [given], scene
        if not all(isinstance(fact, Fact) for fact in self.facts):
            raise OwpaError(
                f"facts are a list such as [at(place), no_contact(name)]: {facts!r:.60}"
            )
        if scene is not None:
            having("the scene", scene, "objects", "regions")
        self.goals = [fact for fact in self.facts if isinstance(fact, GoalFact)]
        self.guardrails = [fact for fact in self.facts if not isinstance(fact, GoalFact)]

    def distance(self, path: State) -> Tensor:
        """From each candidate's last point to the goal, `[candidate]`, in metres."""
        end = path.map(lambda values: values[:, -1])
        errors = (goal.metres_each * goal.error(end) for goal in self.goals)
        return sum(errors, torch.zeros_like(end.hand[:, 0]))

    def slack(self, path: State) -> Tensor:
        """What the tightest guardrail has to spare, `[candidate, point]`; negative if broken."""
        spare = [fact.slack(path, self.scene) for fact in self.guardrails]
        return torch.stack([torch.ones_like(path.hand[..., 0]), *spare]).amin(0)

    def cost(self, path: State, margin: float = 0.0) -> Tensor:
        """The paper's cost `[candidate]`: the distance, with every violator after all the others.

        A violator has no more than `margin` to spare.
        """
        return self.distance(path) + LAST * (self.slack(path).amin(1) <= margin)
