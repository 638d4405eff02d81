"""Training rollouts in memory, and the batches drawn from them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from itertools import zip_longest

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from owpa_utils.errors import OwpaError, whole
from owpa_utils.latent.device import device, fast_dtype


@dataclass(frozen=True)
class Transitions:
    """All that the predictor may learn from. A set is rollouts that share a first frame."""

    features: Tensor  # [set, frame, camera, rows, columns, channels], float16
    action: Tensor  # [set, frame, 3]: the move that led to each frame
    branches: int = 2  # rollouts in a set

    @property
    def shape(self) -> tuple[tuple[int, int], int]:
        """The patch grid and the number of channels."""
        *_, rows, columns, channels = self.features.shape
        return (rows, columns), channels

    def before(self, frame: Tensor) -> Tensor:
        """The index of the frame from which the move to `frame` began."""
        moves = (self.action.shape[1] - 1) // self.branches
        return torch.where((frame - 1) % moves == 0, 0, frame - 1)

    def draw(self, sets: int, frames: int, first: int = 0) -> tuple[Tensor, Tensor]:
        """Random indices `[sets, 1]` and `[sets, frames]`, of frames from `first` on."""
        count, length, _ = self.action.shape
        chosen = torch.rand(sets, length - first).argsort(1)[:, :frames] + first
        return torch.randint(count, (sets, 1)), chosen

    def frames(self, sets: Tensor, frames: Tensor) -> Tensor:
        flat = (sets * self.features.shape[1] + frames).flatten().to(self.features.device)
        picked = self.features.flatten(0, 1).index_select(0, flat).to(device(), fast_dtype())
        return picked.unflatten(0, frames.shape)


@dataclass(frozen=True)
class Labels:
    """The simulator's facts about the same frames. Only probes are trained on these."""

    hand: Tensor  # [set, frame, 3]
    clearance: Tensor  # [set, frame, 2]
    box: Tensor  # [set, 2, 3]
    points: Tensor  # [set, point, 3]
    field: Tensor  # [set, point, 2]: the clearances with the hand at `points`


def stack(units: Iterable[Mapping[str, np.ndarray]], count: int) -> dict[str, Tensor]:
    """`count` stored sets as one, without ever holding a second copy of the features."""
    stacked: dict[str, Tensor] = {}
    for index, unit in zip_longest(range(whole("count", count, 1)), units):
        if index is None or unit is None:
            raise OwpaError(f"there are {'more' if unit else 'fewer'} training sets than {count}")
        for name, array in unit.items():
            if name not in stacked:
                dtype = torch.float16 if name == "features" else torch.float32
                stacked[name] = torch.empty(count, *array.shape, dtype=dtype)
            stacked[name][index] = torch.tensor(array)
    features = stacked.pop("features")
    if device().type == "cuda" and features.nbytes < torch.cuda.mem_get_info(device())[0] / 2:
        features = features.to(device())
    return {name: value.to(device()) for name, value in stacked.items()} | {"features": features}


def gather(units: Iterable[Mapping[str, np.ndarray]], count: int) -> tuple[Transitions, Labels]:
    """`count` sets from `labelled`, each with the `features` `[frame, camera, ...]` of its poses,
    as the two arguments that `train_probe` begins with.
    """
    stacked = stack(units, count)
    labels = Labels(*(stacked[field.name] for field in fields(Labels)))
    return Transitions(stacked["features"], stacked["action"]), labels


def augment(features: Tensor) -> Tensor:
    """Rescale and shift each channel of each image at random, as another texture or light would.

    Without it, a network recognises a training kitchen by its looks and recalls its shape.
    """
    shape = (*features.shape[:-3], 1, 1, features.shape[-1])
    scale = F.dropout(1 + 0.15 * torch.randn(shape), 0.05)
    changed = torch.addcmul((0.25 * torch.randn(shape)).to(features), scale.to(features), features)
    return changed * (torch.rand(*features.shape[:-1], 1) > 0.05).to(features)
