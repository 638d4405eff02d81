"""What a planner is given at each step. A planner is any function from this to a plan."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor


@dataclass
class Problem:
    evaluate: Callable[[Tensor], Tensor]
    rng: np.random.Generator
    steps_left: int
    previous: np.ndarray | None = None  # what is left of the last plan; None at a fresh start
    routes: list[np.ndarray] = field(default_factory=list)  # from `Cost.routes`
    first: bool = True  # this is the episode's first step
    predictor_steps: int = 0

    def cost(self, actions: np.ndarray) -> np.ndarray:
        """Candidates `[N, step, 3]` to their costs `[N]`."""
        self.predictor_steps += actions.shape[0] * actions.shape[1]
        with torch.no_grad():
            return self.evaluate(torch.tensor(actions)).cpu().numpy()

    def cost_and_gradient(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Also the gradient `[N, step, 3]`. The backward pass counts as two more steps."""
        self.predictor_steps += 3 * actions.shape[0] * actions.shape[1]
        # Not float64, which Apple's GPUs lack.
        variables = torch.tensor(actions, dtype=torch.float32, requires_grad=True)
        with torch.enable_grad():
            costs = self.evaluate(variables)
            (gradient,) = torch.autograd.grad(costs.sum(), variables)
        return costs.detach().cpu().numpy(), gradient.numpy().astype(float)


Planner = Callable[[Problem], np.ndarray]  # gives actions `[step, 3]`; the first is executed
