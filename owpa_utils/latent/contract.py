"""What every world model and probe must do, as checks that can run on real weights."""

import numpy as np
import torch
from torch import Tensor

from owpa_utils.errors import OwpaError, having
from owpa_utils.latent.world import Context, Probe, Wanted, WorldModel, imagine, tensor
from owpa_utils.sim.kitchens import Kitchen
from owpa_utils.sim.task import HAND

AGREE = 0.02  # of their spread: features that should be equal differ by less, from rounding


@torch.no_grad()
def broken_promises(
    world: WorldModel, frames: np.ndarray, robot: np.ndarray, action_size: int = 3
) -> list[str]:
    """What a world model gets wrong about its interface, tried on two moments:
    `frames` `[2, camera, height, width, 3]` and `robot` `[2, 14]`.
    """
    features = world.encode(frames)
    if (
        not torch.is_tensor(features)
        or features.ndim != 5
        or features.shape[:2] != frames.shape[:2]
    ):
        given = f"a {type(features).__name__} of shape {list(np.shape(features))}"
        return [f"encode gave {given}, not a tensor [2, camera, rows, columns, channels]"]
    context = Context(features.clone(), robot if world.reads_robot_state else None)
    actions = tensor(np.random.default_rng(0).uniform(-0.1, 0.1, (3, 2, action_size)))
    part = Wanted(every_step=False, wrist=False)
    try:
        whole = imagine(world, context, actions).float()
        alone, shorter = (imagine(world, context, some) for some in (actions[2:], actions[:, :1]))
        selected = imagine(world, context, actions, **vars(part))
    except OwpaError as error:
        return [str(error)]
    if whole.shape[2:] != features.shape[1:]:
        return [f"imagine gave shape {list(whole.shape)}, not [candidate, step, *encoded]"]

    def same(a: Tensor, b: Tensor) -> bool:
        return a.shape == b.shape and bool((a - b).abs().mean() <= AGREE * features.float().std())

    promises = {
        "its predictions are finite": bool(whole.isfinite().all()),
        "actions matter": not torch.equal(whole[0], whole[1]),
        "frames are encoded independently": same(world.encode(frames[1:]), features[1:]),
        "it encodes the side camera alone": same(world.encode(frames[:, :1]), features[:, :1]),
        "candidates are independent": same(alone, whole[2:]),
        "later actions leave earlier steps alone": same(shorter, whole[:, :1]),
        "it gives the part that is wanted": same(selected, part.select(whole)),
        "it leaves its context unchanged": torch.equal(context.features, features),
    }
    if hasattr(world, "promises"):
        promises |= world.promises(context, actions)
    return [f"not true: {promise}" for promise, kept in promises.items() if not kept]


@torch.no_grad()
def broken_probe_promises(probe: Probe, features: Tensor) -> list[str]:
    """What a probe gets wrong about its interface, on two frames' features `[2, camera, ...]`."""
    having("a probe", probe, "things", "clearances", "cameras", "margin", "read", "survey")
    both, last = probe.read(features), probe.read(features[None, 1:, : probe.cameras])
    if HAND not in probe.things or set(both.positions) != set(probe.things):
        return ["not true: it reads the hand, and all its `things`"]
    room = probe.survey(features[1], probe.survey(features[0], None))(both)
    promises = {
        "positions are finite, and [..., 3]": all(
            p.shape == (2, 3) and p.isfinite().all() for p in both.positions.values()
        ),
        "frames are read independently, from its `cameras`": last.hand.shape == (1, 1, 3)
        and torch.allclose(last.hand[0], both.hand[1:], atol=0.003),
        "a survey gives all its `clearances`, as [...]": set(room) == set(probe.clearances)
        and all(each.shape == (2,) and each.isfinite().all() for each in room.values()),
    }
    return [f"not true: {promise}" for promise, kept in promises.items() if not kept]


def check_world(world: WorldModel, kitchen: Kitchen) -> None:
    """Raise an `OwpaError` that lists the model's broken promises, if it has any."""
    having("a world model", world, "frame_size", "reads_robot_state", "encode", "imagine")
    having("the kitchen", kitchen, "sim", "task")
    frames, robot = [], []
    for _ in range(2):
        frames.append(kitchen.frames(size=world.frame_size))
        robot.append(kitchen.sim.robot_state())
        kitchen.sim.move(np.array([0, 0, 0.04]))
    kitchen.reset()
    size = kitchen.task.actions.size
    if broken := broken_promises(world, np.array(frames), np.array(robot), size):
        raise OwpaError(f"the world model breaks its contract: {'; '.join(broken)}")
