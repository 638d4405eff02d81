"""What a planner needs from a world model and from a probe."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
lazy import torch
lazy from torch import Tensor

from owpa_utils.errors import OwpaError, having
from owpa_utils.sim.arrays import finite
from owpa_utils.sim.kitchens import Kitchen
from owpa_utils.sim.task import State
lazy from owpa_utils.latent.device import device

FRAMES_AT_ONCE = 32
type Features = Tensor  # an alias is lazy, whereas a dataclass's field would import PyTorch


@dataclass(frozen=True, eq=False)
class Context:
    """What has been seen, oldest first.

    `features` is `[time, camera, rows, columns, channels]`. `robot` `[time, 14]` is given only to
    a model that `reads_robot_state`.
    """

    features: Features
    robot: np.ndarray | None = None

    def __post_init__(self) -> None:
        if not torch.is_tensor(self.features) or self.features.ndim != 5:
            raise OwpaError(
                "a context's features are a tensor [time, camera, rows, columns, channels], "
                f"not a {type(self.features).__name__} of shape {list(np.shape(self.features))}"
            )


@dataclass(frozen=True)
class Wanted:
    """The part of an imagined rollout that a cost looks at. A model need compute no more.

    Without `every_step` it is the last step alone, and without `wrist` the side camera alone.
    """

    every_step: bool = True
    wrist: bool = True

    def select(self, features: Tensor) -> Tensor:
        """That part of a whole rollout `[candidate, step, camera, ...]`."""
        return features[:, (0 if self.every_step else -1) :, : None if self.wrist else 1]


class WorldModel(Protocol):
    """An encoder and a predictor. `broken_promises` checks one."""

    @property
    def frame_size(self) -> tuple[int, int]:
        """Height and width of the frames to render for it."""

    @property
    def reads_robot_state(self) -> bool:
        """Whether its contexts must hold the robot's own state."""

    def encode(self, frames: np.ndarray) -> Tensor:
        """uint8 `[..., camera, height, width, 3]` to `[..., camera, rows, columns, channels]`."""

    def imagine(self, context: Context, actions: Tensor, wanted: Wanted) -> Iterator[Tensor]:
        """The features `[candidate, step, camera, ...]` that follow actions `[candidate, step, 3]`,
        for a few candidates at a time and in order, so that memory does not grow with their number.
        """


class Probe(Protocol):
    """Reads a task's state from features. `broken_probe_promises` checks one.

    `things` and `clearances` name what it can read, `cameras` is how many of them `read` needs,
    and `margin` is the clearance, in metres, below which a reading counts as a contact.
    """

    things: tuple[str, ...]
    clearances: tuple[str, ...]
    cameras: int
    margin: Any

    def read(self, features: Tensor) -> State:
        """Positions and headings `[...]`, from real or imagined features `[..., camera, ...]`."""

    def survey(self, features: Tensor, earlier: Any) -> Callable[[State], Mapping[str, Tensor]]:
        """From one real frame and its own last answer: a function to any state's clearances."""


def encode(kitchen: Kitchen, model: Any, joints: Any = None, cameras: int | None = None) -> Tensor:
    """Render and encode: features `[..., camera, rows, columns, channels]`, now or at the poses
    `[..., joint]`. `model` is a world model or an encoder.
    """
    size = having("the model", model, "frame_size", "encode").frame_size
    poses = having("the kitchen", kitchen, "sim").poses(joints)
    flat = poses.reshape(-1, poses.shape[-1])
    chunks = [
        model.encode(kitchen.frames(flat[at : at + FRAMES_AT_ONCE], size, cameras))
        for at in range(0, len(flat), FRAMES_AT_ONCE)
    ]
    return torch.cat(chunks).reshape(*poses.shape[:-1], *chunks[0].shape[1:])


def observe(kitchen: Kitchen, world: WorldModel, earlier: Context | None = None) -> Context:
    """What the cameras see now, after the last frame of any `earlier` context."""
    features = encode(kitchen, having("the world model", world, "reads_robot_state"))[None]
    robot = kitchen.sim.robot_state()[None] if world.reads_robot_state else None
    if earlier:
        features = torch.cat([earlier.features[-1:], features])
        if robot is not None and earlier.robot is not None:
            robot = np.concatenate([earlier.robot[-1:], robot])
    return Context(features, robot)


def chunks(
    world: WorldModel, context: Context, actions: Tensor, wanted: Wanted
) -> Iterator[Tensor]:
    """`world.imagine`, refusing features that do not match the candidates."""
    having("the world model", world, "imagine")
    having("the context", context, "features")
    steps, done = actions.shape[1] if wanted.every_step else 1, 0
    for chunk in world.imagine(context, actions, wanted):
        done += len(chunk)
        if not torch.is_tensor(chunk):
            raise OwpaError(f"imagine must yield tensors, not a {type(chunk).__name__}")
        if chunk.ndim != 6 or chunk.shape[1] != steps or done > len(actions):
            raise OwpaError(
                f"imagine must yield chunks [candidate, {steps}, camera, rows, columns, channels] "
                f"of {len(actions)} candidates in all, not {list(chunk.shape)}"
            )
        yield chunk
    if done < len(actions):
        raise OwpaError(f"imagine gave features for {done} of {len(actions)} candidates")


def imagine(
    world: WorldModel, context: Context, actions: Any, every_step: bool = True, wrist: bool = True
) -> Tensor:
    """All features `[candidate, step, camera, ...]` that follow actions `[candidate, step, 3]`."""
    finite("actions", actions, "candidate", "step", "action")
    with torch.no_grad():
        return torch.cat(list(chunks(world, context, tensor(actions), Wanted(every_step, wrist))))


def pool(features: Tensor) -> np.ndarray:
    """The paper's summary of a frame: each camera's mean patch, side by side, `[..., channels]`."""
    return features.float().mean((-3, -2)).flatten(-2).half().cpu().numpy()


def tensor(values: Any) -> Tensor:
    """An array as a float32 tensor, on the device that the models use."""
    # Copied, since PyTorch cannot share an array that is read-only.
    shared = values if torch.is_tensor(values) else np.array(values)
    return torch.as_tensor(shared, dtype=torch.float32, device=device())
