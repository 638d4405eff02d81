"""The one scorer: what really happened, on the simulator's truth, against declared facts."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
lazy import torch

from owpa_utils.declared.engine import Engine
from owpa_utils.declared.facts import Fact, GoalFact, task_facts
from owpa_utils.declared.geometry import SceneFacts
from owpa_utils.errors import OwpaError, having
from owpa_utils.sim.rollout import Rollout


@dataclass(frozen=True)
class Score:
    """`slacks` holds each fact's slack: a goal's at the end, and a guardrail's least on the way.

    `distance` and `start_distance` are to the goal, in metres. `contact`: it touched anything.
    """

    slacks: dict[Fact, float]
    distance: float
    start_distance: float
    contact: bool

    @property
    def success(self) -> bool:
        """Every fact held."""
        return all(slack > 0 for slack in self.slacks.values())

    @property
    def broken(self) -> bool:
        """A guardrail was broken."""
        return any(s <= 0 for fact, s in self.slacks.items() if not isinstance(fact, GoalFact))

    @property
    def reward(self) -> float:
        """RoboJEPA's score: the share of the starting distance that is gone, contact or not."""
        return max(0.0, 1 - self.distance / max(self.start_distance, 1e-9))


def judge(
    rollout: Rollout, facts: Iterable[Fact] | None = None, scene: SceneFacts | None = None
) -> Score:
    """Score a rollout or episode against these facts, or the task's own. `scene` gives regions."""
    rollout = having("the rollout", getattr(rollout, "rollout", rollout), "kitchen", "poses")
    engine = Engine(task_facts(rollout.kitchen) if facts is None else facts, scene)
    if not engine.goals:
        raise OwpaError("an episode is scored against facts that include a goal: give `facts`")
    path = rollout.kitchen.state(rollout.poses[None])
    # A touch can begin and end between two of the poses.
    room = {
        n: np.minimum(c, 0) if rollout.touched(n).any() else c for n, c in path.clearances.items()
    }
    path = replace(path, clearances=room).map(torch.tensor)
    slacks: dict[Fact, float]
    slacks = {fact: fact.slack(path, scene)[0, -1].item() for fact in engine.goals}
    slacks |= {fact: fact.slack(path, scene).min().item() for fact in engine.guardrails}
    start, end = (engine.distance(each).item() for each in (path.map(lambda v: v[:, :1]), path))
    return Score(slacks, end, start, bool(rollout.touched().any()))
