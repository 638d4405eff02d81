"""What a planner is given at each step. A planner is any function from this to a plan."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
lazy import torch

from owpa_utils.errors import NoGradientError, OwpaError
from owpa_utils.planning.costs import checked_costs
from owpa_utils.sim.task import ActionSpace


@dataclass
class Problem:
    """One step's search. `previous` is what is left of the last plan, or None at a fresh start.

    `routes` come from `Cost.routes`, `first` says that the episode has just begun, and `space`
    gives an action's `size` and its `longest` length.
    """

    evaluate: Callable[[Any], Any]
    rng: np.random.Generator
    steps_left: int
    previous: np.ndarray | None = None
    routes: list[np.ndarray] = field(default_factory=list)
    first: bool = True
    predictor_steps: int = 0
    space: ActionSpace = field(default_factory=ActionSpace)

    def cost(self, actions: np.ndarray) -> np.ndarray:
        """Candidates `[N, step, 3]` to their costs `[N]`."""
        with torch.no_grad():
            costs = checked_costs(self.evaluate(self._spend(actions, 1)), len(actions))
        if costs.isinf().all():
            raise OwpaError(f"the cost is infinite for all {len(costs)} candidates")
        return costs.cpu().numpy()

    def cost_and_gradient(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Also the gradient `[N, step, 3]`. The backward pass counts as two more steps."""
        # Not float64, which Apple's GPUs lack.
        variables, gradient = self._spend(actions, 3).float().requires_grad_(), None
        with torch.enable_grad():
            costs = checked_costs(self.evaluate(variables), len(actions))
            if costs.requires_grad:
                (gradient,) = torch.autograd.grad(costs.sum(), variables, allow_unused=True)
        if gradient is None or not gradient.isfinite().all():
            raise NoGradientError("the cost")
        return costs.detach().cpu().numpy(), gradient.numpy().astype(float)

    def _spend(self, actions: np.ndarray, passes: int) -> Any:
        actions = self.space.checked(actions, "candidate", "step")
        self.predictor_steps += passes * actions.shape[0] * actions.shape[1]
        return torch.tensor(actions)


Planner = Callable[[Problem], np.ndarray]  # gives actions `[step, 3]`; the first is executed
