"""What a planner needs from a world model, and the book's own one."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from owpa_utils.latent.compression import Compression
from owpa_utils.latent.device import chunk_size, device, mixed_precision
from owpa_utils.latent.encoder import Encoder, load_encoder
from owpa_utils.latent.predictor import Predictor

ROLLOUT_CHUNK = 1024  # candidates whose small states are moved together


@dataclass(frozen=True, eq=False)
class Context:
    """What has been seen, oldest first."""

    features: Tensor  # [time, camera, rows, columns, channels]
    robot: np.ndarray | None = None  # [time, 14]; given only to a model that `reads_robot_state`


@dataclass(frozen=True)
class Wanted:
    """The part of an imagined rollout that a cost looks at. A model need compute no more."""

    every_step: bool = True  # else the last alone
    wrist: bool = True  # else the side camera alone

    def select(self, features: Tensor) -> Tensor:
        """That part of a whole rollout `[candidate, step, camera, ...]`."""
        return features[:, (0 if self.every_step else -1) :, : 1 + self.wrist]


class WorldModel(Protocol):
    @property
    def frame_size(self) -> tuple[int, int]:
        """Height and width of the frames to render for it."""

    @property
    def reads_robot_state(self) -> bool: ...

    def encode(self, frames: np.ndarray) -> Tensor:
        """uint8 `[..., camera, height, width, 3]` to `[..., camera, rows, columns, channels]`."""

    def imagine(self, context: Context, actions: Tensor, wanted: Wanted) -> Iterator[Tensor]:
        """The features `[candidate, step, camera, ...]` that follow actions `[candidate, step, 3]`,
        for a few candidates at a time and in order, so that memory does not grow with their number.
        """


class LatentWorld:
    """A frozen encoder, its compression, and the predictor trained on it. Differentiable."""

    reads_robot_state = False

    def __init__(
        self, encoder: tuple[str, int | None], compression: Compression, predictor: Predictor
    ) -> None:
        self._encoder_name, self.compression, self.predictor = encoder, compression, predictor
        # A search calls `imagine` many times on one context.
        self._read = lru_cache(maxsize=1)(self._read_context)

    @cached_property
    def encoder(self) -> Encoder:
        return load_encoder(*self._encoder_name)

    @property
    def frame_size(self) -> tuple[int, int]:
        return self.encoder.frame_size

    def encode(self, frames: np.ndarray) -> Tensor:
        return self.compression(self.encoder.encode(frames))

    def imagine(self, context: Context, actions: Tensor, wanted: Wanted) -> Iterator[Tensor]:
        seen = context.features[-1:, : 1 + wanted.wrist]
        start, code = self._read(context)
        for group in actions.to(device(), torch.float32).split(ROLLOUT_CHUNK):
            # For a few candidates, converting the weights would cost more than it saves.
            with mixed_precision() if len(group) > 64 else nullcontext():
                poses = [start.expand(len(group), 3)]
                for action in group.unbind(1):
                    poses.append(self.predictor.move(poses[-1], code, action))
            shown = torch.stack(poses[1 if wanted.every_step else -1 :], 1)
            for chunk in shown.split(chunk_size(16 * seen.numel() * shown.shape[1])):
                with mixed_precision():
                    painted = self.predictor.paint(seen, start, code, chunk.flatten(0, 1))
                yield painted.unflatten(0, chunk.shape[:2])

    def _read_context(self, context: Context) -> tuple[Tensor, Tensor]:
        with torch.no_grad(), mixed_precision():
            return self.predictor.read(context.features[-1:])
