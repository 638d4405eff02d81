"""The book's own world model."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from owpa_utils.errors import OwpaError
from owpa_utils.latent.compression import Compression
from owpa_utils.latent.device import chunk_size, mixed_precision
from owpa_utils.latent.predictor import Predictor
from owpa_utils.latent.world import Context, Wanted, tensor

ROLLOUT_CHUNK = 1024  # candidates whose small states are moved together
# A search calls `imagine` many times on one context.
_states: WeakKeyDictionary[Context, tuple[Predictor, Tensor, Tensor]] = WeakKeyDictionary()


class LatentWorld:
    """A frozen encoder, its compression, and the predictor trained on it. Differentiable."""

    reads_robot_state = False

    def __init__(self, encoder: Any, compression: Compression, predictor: Predictor) -> None:
        self.encoder, self.compression, self.predictor = encoder, compression, predictor

    @property
    def frame_size(self) -> tuple[int, int]:
        return self.encoder.frame_size

    def encode(self, frames: np.ndarray) -> Tensor:
        if np.ndim(frames) < 4 or np.shape(frames)[-4] > len(self.compression.mean):
            raise OwpaError(f"frames are [..., camera, height, width, 3], not {np.shape(frames)}")
        return self.compression(self.encoder.encode(frames))

    def imagine(self, context: Context, actions: Tensor, wanted: Wanted) -> Iterator[Tensor]:
        actions, seen = tensor(actions), context.features[-1:, : 1 + wanted.wrist]
        if actions.ndim != 3 or actions.shape[2] != 3 or not actions.numel():
            raise OwpaError(f"actions are [candidate, step, 3], not {list(actions.shape)}")
        if _states.get(context, [None])[0] is not self.predictor:
            if (given := list(context.features.shape[1:])) != self.predictor.shape:
                raise OwpaError(
                    f"this model's features are {self.predictor.shape}, not {given}: "
                    "make the context with observe(kitchen, world)"
                )
            with torch.no_grad(), mixed_precision():
                _states[context] = self.predictor, *self.predictor.encode(context.features[-1:])
        _, start, code = _states[context]
        for group in actions.split(ROLLOUT_CHUNK):
            # For a few candidates, converting the weights would cost more than it saves.
            with mixed_precision() if len(group) > 64 else nullcontext():
                poses = [start.expand(len(group), 3)]
                for action in group.unbind(1):
                    poses.append(self.predictor.step(poses[-1], code, action))
            shown = torch.stack(poses[1 if wanted.every_step else -1 :], 1)
            for chunk in shown.split(chunk_size(16 * seen.numel() * shown.shape[1])):
                with mixed_precision():
                    decoded = self.predictor.decode(seen, start, code, chunk.flatten(0, 1))
                yield decoded.unflatten(0, chunk.shape[:2])
