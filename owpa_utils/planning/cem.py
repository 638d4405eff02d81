"""The cross-entropy method, as RoboJEPA runs it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from owpa_utils.errors import whole
from owpa_utils.planning.problem import Problem
from owpa_utils.sim.workspace import HORIZON, MAX_STEP, propose, shorten


@dataclass(frozen=True)
class CEM:
    """Draw candidates, keep the elites, and draw again. The defaults are the paper's."""

    candidates: int = 1024
    elites: int = 20
    first_rounds: int = 15
    rounds: int = 10
    horizon: int = HORIZON

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            whole(name, value, 1)
        whole("elites", self.elites, 2, self.candidates)  # one alone has no spread

    def __call__(self, problem: Problem) -> np.ndarray:
        """The final mean. The paper says "the best sequence", but the released code does this."""
        *_, (_, _, mean) = self.search(problem)
        return mean

    def search(self, problem: Problem) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each round: its candidates, their costs, and the mean that they lead to."""
        shape = (min(self.horizon, problem.steps_left), problem.space.size)
        mean, spread = np.zeros(shape), np.full(shape, problem.space.longest)
        if problem.previous is not None:
            mean[: len(problem.previous)] = problem.previous[: len(mean)]
        for _ in range(self.first_rounds if problem.first else self.rounds):
            noise = propose(problem.rng, self.candidates, len(mean))[..., : shape[1]] / MAX_STEP
            actions = shorten(mean + spread * noise, problem.space.longest)
            costs = problem.cost(actions)
            elite = actions[np.argsort(costs)[: self.elites]]
            mean = 0.85 * elite.mean(axis=0) + 0.15 * mean
            spread = 0.30 * elite.std(axis=0, ddof=1) + 0.70 * spread
            yield actions, costs, mean
