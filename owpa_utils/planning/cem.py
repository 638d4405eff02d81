"""The cross-entropy method, as RoboJEPA runs it. The defaults are the paper's full budget."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from owpa_utils.planning.problem import Problem
from owpa_utils.planning.proposal import HORIZON, propose
from owpa_utils.sim.workspace import MAX_STEP


@dataclass(frozen=True)
class CEM:
    candidates: int = 1024
    elites: int = 20
    first_rounds: int = 15
    rounds: int = 10
    horizon: int = HORIZON

    def __call__(self, problem: Problem) -> np.ndarray:
        """The final mean. The paper says "the best sequence", but the released code does this."""
        *_, (_, _, mean) = self.search(problem)
        return mean

    def search(self, problem: Problem) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each round: its candidates, their costs, and the mean that they lead to."""
        horizon = min(self.horizon, problem.steps_left)
        mean, spread = np.zeros((horizon, 3)), np.full((horizon, 3), MAX_STEP)
        if problem.previous is not None:
            mean[: len(problem.previous)] = problem.previous[:horizon]
        for _ in range(self.first_rounds if problem.first else self.rounds):
            actions = propose(problem.rng, self.candidates, horizon, mean, spread)
            costs = problem.cost(actions)
            elite = actions[np.argsort(costs)[: self.elites]]
            mean = 0.85 * elite.mean(axis=0) + 0.15 * mean
            spread = 0.30 * elite.std(axis=0, ddof=1) + 0.70 * spread
            yield actions, costs, mean
