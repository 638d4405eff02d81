"""Training rollouts in memory, and the batches drawn from them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from owpa_utils.device import device, fast_dtype


@dataclass(frozen=True)
class Experience:
    """All that the predictor may learn from. A set is two rollouts that share their first frame."""

    features: Tensor  # [set, frame, camera, rows, columns, channels], float16
    action: Tensor  # [set, frame, 3]: the move that led to each frame

    @property
    def shape(self) -> tuple[tuple[int, int], int]:
        """The patch grid and the number of channels."""
        *_, rows, columns, channels = self.features.shape
        return (rows, columns), channels

    def before(self, frame: Tensor) -> Tensor:
        """The index of the frame from which the move to `frame` began."""
        return torch.where(frame == (self.action.shape[1] + 1) // 2, 0, frame - 1)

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


def gather(units: Iterable[Mapping[str, np.ndarray]], count: int) -> tuple[Experience, Labels]:
    """Stack `count` stored sets, without ever holding a second copy of the features."""
    stacked: dict[str, Tensor] = {}
    for index, unit in enumerate(units):
        for name in ("features", "action", "hand", "clearance", "box", "points", "field"):
            if name not in stacked:
                dtype = torch.float16 if name == "features" else torch.float32
                stacked[name] = torch.empty(count, *unit[name].shape, dtype=dtype)
            stacked[name][index] = torch.tensor(unit[name])
    features = stacked.pop("features")
    cuda = device().type == "cuda"
    if cuda and features.nbytes < torch.cuda.mem_get_info(device())[0] / 2:
        features = features.to(device())
    small = {name: value.to(device()) for name, value in stacked.items()}
    return Experience(features, small.pop("action")), Labels(**small)


def disguise(features: Tensor) -> Tensor:
    """Rescale and shift each channel of each image at random, as another texture or light would.

    Without it, a network recognises a training kitchen by its looks and recalls its shape.
    """
    shape = (*features.shape[:-3], 1, 1, features.shape[-1])
    scale = F.dropout(1 + 0.15 * torch.randn(shape), 0.05)
    changed = torch.addcmul((0.25 * torch.randn(shape)).to(features), scale.to(features), features)
    return changed * (torch.rand(*features.shape[:-1], 1) > 0.05).to(features)
