"""What every world model must do, as a check that can run on real weights."""

from dataclasses import replace

import numpy as np
import torch

from owpa_utils.latent.robojepa import RoboJepa
from owpa_utils.latent.world import Context, Wanted, WorldModel

AGREE = 0.02  # mean absolute difference between features that should be equal but for rounding


@torch.no_grad()
def broken_promises(world: WorldModel, frames: np.ndarray, robot: np.ndarray) -> list[str]:
    """Tries it on two moments: `frames` `[2, camera, height, width, 3]` and `robot` `[2, 14]`."""
    features = world.encode(frames)
    if features.ndim != 5 or features.shape[:2] != (2, 2):
        return [f"encode gave shape {tuple(features.shape)}, not [2, 2, rows, columns, channels]"]
    context = Context(features.clone(), robot if world.reads_robot_state else None)
    actions = torch.tensor(np.random.default_rng(0).uniform(-0.1, 0.1, (3, 2, 3)))

    def imagine(actions: torch.Tensor, wanted: Wanted, model: WorldModel = world) -> torch.Tensor:
        return torch.cat(list(model.imagine(context, actions, wanted))).float()

    whole = imagine(actions, Wanted())
    if whole.shape != (3, 2, *features.shape[1:]):
        return [f"imagine gave shape {tuple(whole.shape)}, not [candidate, step, *encoded]"]

    def same(a: torch.Tensor, b: torch.Tensor) -> bool:
        return a.shape == b.shape and bool((a - b).abs().mean() < AGREE)

    part = Wanted(every_step=False, wrist=False)
    promises = {
        "its predictions are finite": bool(whole.isfinite().all()),
        "actions matter": not torch.equal(whole[0], whole[1]),
        "candidates are independent": same(imagine(actions[2:], Wanted()), whole[2:]),
        "later actions leave earlier steps alone": same(
            imagine(actions[:, :1], Wanted()), whole[:, :1]
        ),
        "it gives the part that is wanted": same(imagine(actions, part), part.select(whole)),
        "it leaves its context unchanged": torch.equal(context.features, features),
    }
    if isinstance(world, RoboJepa):
        uncached = replace(world, cached=False)
        vars(uncached)["model"] = world.model  # a second copy would not fit the GPU
        promises["cached and uncached rollouts agree"] = same(
            imagine(actions, Wanted(), uncached), whole
        )
        missing = world.missing_keys()
        promises[
            f"the checkpoint has every weight (it lacks {', '.join(missing[:3])})"
        ] = not missing
    return [f"not true: {promise}" for promise, kept in promises.items() if not kept]
