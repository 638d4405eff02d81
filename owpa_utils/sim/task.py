"""What a task is. The layers above ask a task these things, and never which task it is."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from owpa_utils.sim.arrays import finite
from owpa_utils.sim.workspace import MAX_STEP, shorten
lazy from owpa_utils.sim.scene import Box
lazy from owpa_utils.sim.stepper import Move, Simulator

HAND, OBSTACLE, KITCHEN = "hand", "coffee machine", "kitchen"
Policy = Callable[[int], np.ndarray]  # from the step's number to an action
# Each is a function of a seed, an archive or None, and a change or None. It gives a `Simulator`
# and a `Task`. Commands, Gymnasium and the chapters find their tasks here.
TASKS = {"reach": "owpa_utils.sim.reaching:build"}


@dataclass(frozen=True)
class State:
    """What facts are about, by each thing's name: the simulator's truth, or a probe's reading.

    Values are arrays or tensors that share their leading axes `[...]`.
    """

    positions: Mapping[str, Any]  # [..., 3], metres
    clearances: Mapping[str, Any] = field(default_factory=dict)  # [...], metres; 0 or less: contact
    headings: Mapping[str, Any] = field(default_factory=dict)  # [...], radians about z

    @property
    def hand(self) -> Any:
        """The hand's position `[..., 3]`."""
        return self.positions[HAND]

    def map(self, function: Callable[..., Any], *others: State) -> State:
        """Apply `function` to each value, with the matching values of any `others`."""
        return State(
            **{
                part: {n: function(v, *(vars(o)[part][n] for o in others)) for n, v in of.items()}
                for part, of in vars(self).items()
            }
        )


@dataclass(frozen=True)
class ActionSpace:
    """An action moves the hand along the first `size` of x, y and z, by up to `longest` metres."""

    size: int = 3
    longest: float = MAX_STEP

    def checked(self, actions: Any, *axes: str) -> np.ndarray:
        """`actions` as floats `[*axes, size]`, or an error that says what is wrong with them."""
        return finite("actions", actions, *axes, self.size)

    def command(self, actions: np.ndarray) -> np.ndarray:
        """The translations `[..., 3]` that actions `[..., size]` ask of the arm."""
        still = np.zeros((*actions.shape[:-1], 3 - self.size))
        return np.concatenate([shorten(actions, self.longest), still], -1)


class Task(Protocol):
    """One thing to do in one kitchen. `TASKS` lists the functions that build them."""

    instruction: str
    cameras: Mapping[str, str]  # from a short name to the MuJoCo camera; the fixed one first
    actions: ActionSpace
    steps: int  # in an episode
    start_joints: np.ndarray  # of all the scene's joints, the arm's seven first
    goal_joints: np.ndarray  # what the goal image shows

    def facts(self) -> list[dict[str, Any]]:
        """What counts as success, each as the fields of one kind of fact."""

    def places(self) -> Mapping[str, np.ndarray]:
        """Points `[3]` that an instruction may name."""

    def boxes(self, sim: Simulator) -> Mapping[str, Box]:
        """The true bounds of things that an instruction may name."""

    def state(self, sim: Simulator) -> State:
        """The truth now."""

    def touched(self, move: Move) -> Mapping[str, bool]:
        """For each of the state's clearances, whether it closed at any moment of the move."""

    def explore(self, sim: Simulator, rng: np.random.Generator) -> Iterator[Policy]:
        """Policies for training data. Before each, the scene is put at their common start."""
