"""The one recorder of what the robot does: for episodes, candidates, training and Gymnasium."""

from typing import Any

import numpy as np

from owpa_utils.errors import having, one_of
from owpa_utils.sim.arrays import finite
from owpa_utils.sim.kitchens import Kitchen
from owpa_utils.sim.task import State
lazy from owpa_utils.sim.stepper import Move


class Rollout:
    """Executes actions from wherever the kitchen's arm is, and keeps what happened."""

    def __init__(self, kitchen: Kitchen) -> None:
        self.kitchen = having("the kitchen", kitchen, "sim", "task")
        self.moves: list[Move] = []
        self._actions: list[np.ndarray] = []
        self._hand, self._joints = kitchen.sim.hand, kitchen.sim.joints

    def step(self, action: Any) -> Move:
        """Execute one action."""
        space = self.kitchen.task.actions
        action = space.checked(action)
        self.moves.append(self.kitchen.sim.move(space.command(action)))
        self._actions.append(action)
        return self.moves[-1]

    @property
    def actions(self) -> np.ndarray:
        """`[step, action]`, as they were asked for."""
        return np.array(self._actions)

    @property
    def hands(self) -> np.ndarray:
        """`[1 + step, 3]`: at the start, and after each move."""
        return np.array([self._hand, *(move.hand for move in self.moves)])

    @property
    def joints(self) -> np.ndarray:
        """`[1 + step, joint]`: at the start, and after each move."""
        return np.array([self._joints, *(move.joints[-1] for move in self.moves)])

    @property
    def poses(self) -> np.ndarray:
        """`[tick, joint]`: from the start, 20 to a simulated second."""
        return np.vstack([self._joints, *(move.joints for move in self.moves)])

    def touched(self, name: str | None = None) -> np.ndarray:
        """`[step]`: whether each move touched the thing of that name, or anything, at any time."""
        found = [self.kitchen.task.touched(move) for move in self.moves]
        if name is None:
            return np.array([any(each.values()) for each in found], bool)
        return np.array([each[one_of("thing", name, each)] for each in found], bool)

    def state(self) -> State:
        """The simulator's truth `[1 + step]`: at the start, and after each move."""
        return self.kitchen.state(self.joints)


def execute(kitchen: Kitchen, actions: Any) -> Rollout:
    """Try the actions `[step, action]` from where the arm is, and then put everything back."""
    rollout, saved = Rollout(kitchen), kitchen.sim.snapshot()
    for action in kitchen.task.actions.checked(actions, "step"):
        rollout.step(action)
    kitchen.sim.restore(saved)
    return rollout


def drive(kitchen: Kitchen, points: Any) -> Rollout:
    """From the task's start, aim one move at each of the points `[N, 3]`. The arm stays there."""
    having("the kitchen", kitchen, "sim", "task").reset()
    rollout = Rollout(kitchen)
    for point in points:
        rollout.step(
            (finite("each point", point, 3) - kitchen.sim.hand)[: kitchen.task.actions.size]
        )
    return rollout
