"""The action-conditioned predictor: features and actions in, future features out.

It encodes a frame as a small state, steps that state, and decodes features for where it ends.
The state is a `pose` (three numbers that actions add to) and a `code` for the kitchen. Neither is
ever compared with the simulator: training sees features and actions only.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from owpa_utils.latent.layers import (
    FOURIER,
    Grid,
    PatchEncoder,
    fourier_features,
    mlp,
    patch_centres,
)
from owpa_utils.sim.workspace import MAX_STEP, REACH

CODE, SKETCH, CANVAS = 32, 128, 24


def shorten(vectors: Tensor, length: float) -> Tensor:
    return vectors * (length / norm(vectors).clamp_min(length))[..., None]


def norm(vectors: Tensor) -> Tensor:
    """Length along the last axis, with a gradient that is finite at zero."""
    return (vectors.square().sum(-1) + 1e-10).sqrt()


def aim(pose: Tensor, action: Tensor, centre: Tensor) -> Tensor:
    """Where an action leads if nothing is in the way. Its limits are part of what it means."""
    return centre + shorten(pose + shorten(action, MAX_STEP) - centre, REACH)


class Predictor(nn.Module):
    def __init__(self, grid: Grid, channels: int) -> None:
        super().__init__()
        self.shape = [2, *grid, channels]  # of one moment's features
        self.encoder = PatchEncoder(grid, channels, CODE)
        self.centre = nn.Parameter(torch.zeros(3))  # of the ball that targets are kept in
        self.dynamics = _Dynamics()
        self.sketch = nn.Sequential(
            nn.Linear(2 * FOURIER + CODE, 192), nn.SiLU(), nn.Linear(192, SKETCH), nn.SiLU()
        )
        self.decoders = nn.ModuleList(_Decoder(grid, channels, moving) for moving in (False, True))

    def encode(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Features `[N, camera, rows, columns, channels]` to pose `[N, 3]` and code `[N, CODE]`."""
        seen = self.encoder(features)
        return seen.position, seen.values

    def step(self, pose: Tensor, code: Tensor, action: Tensor) -> Tensor:
        """The pose `[..., 3]` after one action: its target, unless something is in the way."""
        return self.dynamics(pose, aim(pose, action, self.centre), code)

    def decode(self, features: Tensor, start: Tensor, code: Tensor, pose: Tensor) -> Tensor:
        """Features `[N, camera, ...]` at poses `[N, 3]`, from the frame(s) seen at `start`.

        `features`, `start` and `code` have a first axis of N, or of 1 for a shared frame. Given
        the side camera alone, it decodes that alone.
        """
        count = len(pose)
        clues = [
            fourier_features(start).expand(count, -1),
            fourier_features(pose),
            code.expand(count, -1),
        ]
        sketch, decoded = self.sketch(torch.cat(clues, -1)), []
        for seen, decoder in zip(features.unbind(1), self.decoders, strict=False):
            decoded.append(decoder(seen, sketch))
        return torch.stack(decoded, 1) if len(decoded) > 1 else decoded[0][:, None]  # no copy


class _Dynamics(nn.Module):
    """Whether a move is blocked; and if so, how far short it stops and where it slides."""

    def __init__(self, width: int = 192, depth: int = 3) -> None:
        super().__init__()
        self.move, self.kitchen = nn.Linear(3 * FOURIER + 3, width), nn.Linear(CODE, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width)
            )
            for _ in range(depth)
        )
        self.last = mlp(width, 5)

    def forward(self, start: Tensor, target: Tensor, code: Tensor) -> Tensor:
        step = target - start
        length = norm(step)[..., None]
        clues = [
            fourier_features(start),
            fourier_features(target),
            fourier_features(step),
            step / (length + 0.005),
        ]
        hidden = self.move(torch.cat(clues, -1)) + self.kitchen(code)
        for block in self.blocks:
            hidden = hidden + block(hidden)
        blocked, short, slide = self.last(hidden).split([1, 1, 3], -1)
        return target + blocked.sigmoid() * (0.5 * length * slide - (2 * short).sigmoid() * step)


class _Decoder(nn.Module):
    """One camera. For each patch: how much of the old feature to keep, and what to add to it."""

    centres: Tensor

    def __init__(self, grid: Grid, channels: int, moving: bool, width: int = 64) -> None:
        super().__init__()
        self.canvas = nn.Linear(SKETCH, grid[0] * grid[1] * CANVAS)
        self.old, self.typical = nn.Linear(channels, width), nn.Linear(channels, width, bias=False)
        self.new = nn.Linear(CANVAS, width, bias=False)
        self.keep, self.add = nn.Linear(width, 1), nn.Linear(width, channels)
        self.keep.bias.data.fill_(0 if moving else 2)
        self.moving = moving
        self.register_buffer("centres", patch_centres(grid), persistent=False)

    def forward(self, seen: Tensor, sketch: Tensor) -> Tensor:
        canvas = self.canvas(sketch).view(len(sketch), *seen.shape[1:3], CANVAS)
        typical = self.typical(seen.mean((1, 2), keepdim=True))
        if self.moving:  # the wrist's picture shifts as a whole when the hand moves
            places = (self.centres + 0.5 * canvas[..., :2].float()).view(
                len(seen), -1, seen.shape[2], 2
            )
            image = seen.float().permute(0, 3, 1, 2)
            moved = F.grid_sample(image, places, padding_mode="border", align_corners=False)
            seen = moved.permute(0, 2, 3, 1).reshape(len(sketch), *seen.shape[1:])
        seen = seen.to(canvas.dtype, memory_format=torch.contiguous_format)
        hidden = self.new(canvas).add_(self.old(seen) + typical).relu_()
        return self.add(hidden).addcmul_(self.keep(hidden).sigmoid(), seen)
