"""What a cost is, how candidates are scored with one, and the paper's distance to a goal image."""

import copy
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np
lazy import torch
lazy from torch import Tensor

from owpa_utils.errors import NoGradientError, OwpaError, having, whole
from owpa_utils.latent.world import Context, Wanted, WorldModel, chunks, encode, imagine, tensor
from owpa_utils.sim.arrays import finite
from owpa_utils.sim.kitchens import Kitchen

_CONTAINERS = dict | list | tuple | set | deque
_running: set[int] = set()


class Cost:
    """Subclass this and define `__call__`; the rest is optional.

    `wanted` is the part of the rollout that it looks at, or None if it needs no predictor.
    Set `arrived` to end the episode.
    """

    wanted: Wanted | None = Wanted()
    arrived = False

    def __call__(self, imagined: Tensor, actions: Tensor) -> Tensor:
        """Features `[N, step, camera, ...]` and their actions `[N, step, 3]` to costs `[N]`."""
        raise OwpaError(f"{type(self).__name__} must define __call__(self, imagined, actions)")

    def observe(self, features: Tensor, command: np.ndarray | None) -> None:
        """See a new frame. `command` led to it; None if there was none, or it was not followed."""

    def anchor(self, still: Tensor) -> None:
        """See what the model imagines for no move at all, which shows its bias at this frame."""

    def routes(self) -> list[np.ndarray]:
        """Paths `[K, 3]` worth trying, as offsets from the hand. The first ends at the goal."""
        return []


@contextmanager
def afresh(cost: Cost) -> Iterator[None]:
    """For one episode: undoes what the last one did to the cost, and to the costs that it holds,
    but not what its owner has done since. So a cost can be read after its episode, and used again.
    """
    with ExitStack() as stack:
        costs = [cost]
        for each in costs:
            stack.enter_context(_afresh(vars(each)))
            for part in _parts(vars(each)):
                if isinstance(part, Cost) and all(part is not known for known in costs):
                    costs.append(part)
        yield


@contextmanager
def _afresh(state: dict[str, Any]) -> Iterator[None]:
    if id(state) in _running:
        raise OwpaError("this cost is in another episode: give each thread a cost of its own")
    before, left = state.pop("_episode", ({}, {}))
    for name in [name for name in left if name in state and state[name] is left[name]]:
        del state[name]
        if name in before:
            state[name] = before[name]
    # Containers, the user's own objects and their numbers are copied. A probe, say, is shared.
    shared = {
        id(part): part.detach().clone() if torch.is_tensor(part) else part
        for part in _parts(state)
        if not (_holds(part) or _helper(part) or isinstance(part, np.ndarray | np.random.Generator))
    }
    held, marks = dict(state), {name: _marks(value) for name, value in state.items()}
    before = copy.deepcopy(state, shared)
    _running.add(id(state))
    try:
        yield
    finally:
        _running.remove(id(state))
        changed = {
            n: v for n, v in state.items() if v is not held.get(n) or _marks(v) != marks.get(n)
        }
        state["_episode"] = before, changed


def _helper(value: Any) -> bool:
    """Whether it is a plain object of the user's, in which a cost may keep its state."""
    home = type(value).__module__.partition(".")[0]
    ours = home == "owpa_utils" or isinstance(value, Cost | torch.nn.Module)
    library = home in sys.stdlib_module_names or "-packages" in str(sys.modules.get(home))
    return type(value) is SimpleNamespace or (hasattr(value, "__dict__") and not (ours or library))


def _parts(value: Any) -> list[Any]:
    """The value, and all that its containers and helpers hold."""
    parts, seen = [value], {id(value)}
    for part in parts:
        held = vars(part) if _helper(part) else part
        for each in held.values() if isinstance(held, dict) else held if _holds(held) else ():
            if not (id(each) in seen and (_holds(each) or _helper(each))):  # it may hold itself
                seen.add(id(each))
                parts.append(each)
    return parts


def _holds(value: Any) -> bool:
    return isinstance(value, _CONTAINERS)


def _marks(value: Any) -> list[Any]:
    """Equal for as long as nothing in the value is replaced or changed in place."""

    def content(part: Any) -> Any:
        if isinstance(part, np.random.Generator):
            return str(part.bit_generator.state)
        return part.tobytes() if isinstance(part, np.ndarray) else getattr(part, "_version", None)

    return [(id(part), content(part)) for part in _parts(value)]


def look(
    world: WorldModel, context: Context, cost: Cost, command: Any = None, action_size: int = 3
) -> None:
    """Show the cost the newest frame, before any candidate from it is scored."""
    having("the cost", cost, "observe", "wanted")
    cost.observe(having("the context", context, "features").features[-1], command)
    if cost.wanted is not None:
        cost.anchor(imagine(world, context, np.zeros((1, 1, action_size)), **vars(cost.wanted)))


def score(world: WorldModel, context: Context, cost: Cost, actions: Any) -> Tensor:
    """The cost `[N]` of each candidate. Features exist for one chunk of candidates at a time."""
    having("the cost", cost, "wanted")
    finite("actions", actions, "candidate", "step", "action")
    actions = tensor(actions)
    if cost.wanted is None:
        return tensor(checked_costs(cost(torch.empty(0), actions), len(actions)))
    costs, done = [], 0
    for imagined in chunks(world, context, actions, cost.wanted):
        # A cost may depend on the actions directly, and that part alone would give a wrong slope.
        if actions.requires_grad and not imagined.requires_grad:
            raise NoGradientError("the world model")
        own = actions[done : done + len(imagined)]
        costs.append(tensor(checked_costs(cost(imagined, own), len(own))))
        done += len(own)
    return torch.cat(costs)


def checked_costs(costs: Any, count: int) -> Tensor:
    if np.shape(costs) != (count,):
        raise OwpaError(
            f"a cost must give one number for each of its {count} candidates, "
            f"not a {type(costs).__name__} of shape {list(np.shape(costs))}"
        )
    costs = costs if torch.is_tensor(costs) else torch.tensor(costs)
    if not (costs > -torch.inf).all():
        raise OwpaError("the cost gave NaN or minus infinity; to reject a candidate, give infinity")
    return costs


def image_distance(features: Tensor, goal: Tensor) -> Tensor:
    """Mean absolute difference per feature, for each camera: `[..., camera]`."""
    if features.shape[-3:] != goal.shape[-3:]:
        raise OwpaError(
            f"features {list(features.shape)} and goal {list(goal.shape)} are of different models"
        )
    return (features - goal.to(features.dtype)).abs().mean((-3, -2, -1), dtype=torch.float32)


def goal_images(kitchen: Kitchen, world: WorldModel, waypoints: bool = False) -> Tensor:
    """Features `[goal, camera, ...]` of the goal pose, after those of the route's `waypoints`."""
    poses, saved = [], having("the kitchen", kitchen, "sim").sim.snapshot()
    for corner in having("the task", kitchen.task, "route").route[1:-1] if waypoints else []:
        kitchen.sim.place(corner)
        poses.append(kitchen.sim.joints)
    kitchen.sim.restore(saved)
    return encode(kitchen, world, [*poses, kitchen.task.goal_joints])


class ImageCost(Cost):
    """The paper's cost: the image distance at the last step, averaged over the cameras.

    Given several goals `[goal, camera, ...]`, it pursues each for an equal share of `steps`.
    """

    def __init__(self, goals: Tensor, wrist: bool = True, steps: int = 18) -> None:
        if not torch.is_tensor(goals) or goals.ndim != 5 or not len(goals):
            raise OwpaError("goals are features [goal, camera, ...], as `goal_images` gives them")
        self.wanted = Wanted(every_step=False, wrist=wrist)
        self._goals = goals[:, : None if wrist else 1]
        self._steps, self._step = whole("steps", steps, 1), -1

    def observe(self, features: Tensor, command: np.ndarray | None) -> None:
        self._step += 1

    def __call__(self, imagined: Tensor, actions: Tensor) -> Tensor:
        if imagined.shape[2:] != self._goals.shape[1:]:
            raise OwpaError("the goal image was encoded by another model than the one that plans")
        turn = min(max(self._step, 0) * len(self._goals) // self._steps, len(self._goals) - 1)
        return image_distance(imagined[:, -1], self._goals[turn]).mean(-1)
