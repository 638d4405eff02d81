"""Declared facts as a planner's cost. The estimate reads, the engine measures, and this weighs."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
lazy import torch.nn.functional as F
lazy from torch import Tensor

from owpa_utils.declared.engine import Engine
from owpa_utils.declared.facts import At, Fact, task_facts
from owpa_utils.declared.geometry import SceneFacts
from owpa_utils.latent.world import Probe, Wanted
from owpa_utils.planning.costs import Cost
from owpa_utils.planning.estimate import POINTS, Estimate
from owpa_utils.sim.arrays import finite
from owpa_utils.sim.kitchens import Kitchen
from owpa_utils.sim.task import HAND, State
lazy from owpa_utils.latent.predictor import norm

# Chosen on validation kitchens. Risk rises softly over RISK_WIDTH as slack falls below RISK_FROM.
RISK_FROM, RISK_WIDTH = 0.02, 0.012
GOAL_WEIGHT, RISK_WEIGHT, LENGTH_WEIGHT = 15.0, 8.0, 0.5
LAST_STRETCH = 0.06  # metres


def travel_cost(slack: Tensor, actions: Tensor) -> Tensor:
    """ "Violators last" is a cliff, with no slope to follow. This is a ramp in its place: a price
    `[N]` on each metre travelled, which grows as the guardrails' slack `[N, point]` shrinks.
    """
    risk = F.softplus((RISK_FROM - slack[:, :-1]) / RISK_WIDTH).unflatten(1, (-1, POINTS)).mean(2)
    return (norm(actions) * (LENGTH_WEIGHT + RISK_WEIGHT * risk)).sum(1)


def has_arrived(engine: Engine, now: State) -> bool:
    """Within half of each goal's tolerance, which leaves the other half for a misreading."""
    return bool(engine.goals) and all(goal.error(now) < goal.allowed / 2 for goal in engine.goals)


def hand_goal(engine: Engine) -> At | None:
    """The goal, if all that it asks is a place for the hand."""
    match engine.goals:
        case [At() as goal] if goal.thing == HAND:
            return goal
    return None


class DeclaredCost(Cost):
    """A declared goal and its guardrails, with every fact read from features by the probe.

    An object whose box is in `scene` is measured from that box. `plan` `[K, 3]` is a route to try.
    With `predictor=False` it adds up the commands, and imagines nothing.
    """

    def __init__(
        self,
        probe: Probe,
        facts: Iterable[Fact],
        scene: SceneFacts | None = None,
        plan: np.ndarray | None = None,
        predictor: bool = True,
    ) -> None:
        self.estimate, self.engine = Estimate(probe), Engine(facts, scene)
        self.plan = None if plan is None else finite("the plan", plan, "K", 3)
        self.wanted = self._far = Wanted(wrist=probe.cameras > 1) if predictor else None

    def observe(self, features: Tensor, command: np.ndarray | None) -> None:
        self.estimate = self.estimate.seeing(features, command)
        now, goal = self.estimate.now, hand_goal(self.engine)
        self.arrived = has_arrived(self.engine, now)
        # Imagined hands are a centimetre or two off, so steering by them circles the goal.
        self.wanted = None if goal and goal.error(now) < LAST_STRETCH else self._far

    def anchor(self, still: Tensor) -> None:
        self.estimate = self.estimate.anchored(still)

    def routes(self) -> list[np.ndarray]:
        if not (goal := hand_goal(self.engine)):
            return []
        routes = [goal.place.array[None], *([] if self.plan is None else [self.plan[1:]])]
        return [route - self.estimate.now.hand.cpu().numpy() for route in routes]

    def path(self, imagined: Tensor, actions: Tensor) -> State:
        """The state `[N, point]` along each candidate, as the engine is given it."""
        path, scene = self.estimate.path(imagined, actions), self.engine.scene
        read = {n: c for n, c in path.clearances.items() if not (scene and n in scene.objects)}
        return replace(path, clearances=read)

    def __call__(self, imagined: Tensor, actions: Tensor) -> Tensor:
        path = self.path(imagined, actions)
        goal = GOAL_WEIGHT * self.engine.distance(path)
        return goal + travel_cost(self.engine.slack(path), actions)


def declared_cost(
    kitchen: Kitchen, probe: Probe, facts: Any = None, **options: Any
) -> DeclaredCost:
    """The cost of the task's own facts, or of these `facts`. It is told no box and no plan."""
    return DeclaredCost(probe, task_facts(kitchen) if facts is None else facts, **options)
