"""The cheapest way to use our proposals, on which both sides of the benchmark are built."""

from dataclasses import dataclass

import numpy as np

from owpa_utils.errors import positive, whole
from owpa_utils.planning.descent import Arcs
from owpa_utils.planning.paths import first_stride, to_actions
from owpa_utils.planning.problem import Problem


@dataclass(frozen=True, kw_only=True)
class Thrifty(Arcs):
    """`Arcs` for the least time: it searches once, and again only if its plan is dropped.

    It scores up to so many small `fans`, and stops at the first with a path that costs less than
    `enough`, which suits a declared cost. It then follows that path to wherever the cost's route
    now ends, so it misses an obstacle that only a later frame shows. Untold, it is `Arcs`.
    """

    first_arcs: int = 8
    fans: int = 8
    enough: float = 3.0

    def __post_init__(self) -> None:
        super().__post_init__()
        whole("fans", self.fans, 1)
        positive("enough", self.enough)

    def __call__(self, problem: Problem) -> np.ndarray:
        if not (self.told and problem.routes):
            return super().__call__(problem)
        if problem.previous is None:
            path = self._search(problem)
        else:
            path = np.vstack([np.cumsum(problem.previous[:-1], axis=0), problem.routes[0][-1]])
        plan = to_actions(path, problem.space.longest)
        return first_stride(plan, self.stride, problem.steps_left)

    def _search(self, problem: Problem) -> np.ndarray:
        paths, costs = [], []
        for _ in range(self.fans):
            paths.append(self.proposals(problem))
            costs.append(problem.cost(to_actions(paths[-1], problem.space.longest)))
            if costs[-1].min() < self.enough:
                break
        return self.choose(problem, np.concatenate(paths), np.concatenate(costs))
