"""Parts that the predictor and the probe have in common. Each trains its own copy."""

import math
from itertools import pairwise
from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Grid = tuple[int, int]  # rows, columns
WIDTH, HEADS, VALUES = 64, 16, 12
OCTAVES = 3
FOURIER = 3 * (1 + 2 * OCTAVES)  # width of `fourier_features`


class Precise(nn.Linear):
    """A last layer that stays in float32: bfloat16 would round positions to millimetres."""

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(input.float())


def mlp(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths[:-1]):
        layers += [nn.Linear(inputs, outputs), nn.SiLU()]
    last = Precise(widths[-2], widths[-1])
    last.weight.data *= 0.1
    last.bias.data.zero_()
    return nn.Sequential(*layers, last)


def fourier_features(points: Tensor) -> Tensor:
    """Offsets `[..., 3]` in metres, with sines and cosines that let a network draw sharp edges."""
    angles = torch.cat([points * (6.0 * 2**octave) for octave in range(OCTAVES)], -1)
    return torch.cat([4 * points, angles.sin(), angles.cos()], -1)


def patch_centres(grid: Grid) -> Tensor:
    """`[rows, columns, 2]`: x to the right and y downward, from -1 to 1 across the image."""
    y, x = ((2 * torch.arange(side) + 1) / side - 1 for side in grid)
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), -1)


class _Mixer(nn.Module):
    """A residual 3×3 convolution on `[N, rows, columns, WIDTH]`."""

    def __init__(self, dilation: int) -> None:
        super().__init__()
        # A matrix, not a 4-D kernel, since the Muon optimiser takes only matrices.
        self.weight = nn.Parameter(torch.randn(WIDTH, 9 * WIDTH) * 0.5 / math.sqrt(9 * WIDTH))
        self.dilation = dilation

    def forward(self, patches: Tensor) -> Tensor:
        kernel = self.weight.view(WIDTH, 3, 3, WIDTH).permute(0, 3, 1, 2)
        image = F.relu(patches).permute(0, 3, 1, 2)
        mixed = F.conv2d(image, kernel, padding=self.dilation, dilation=self.dilation)
        return mixed.permute(0, 2, 3, 1).add_(patches)


class _View(nn.Module):
    """One camera. Each head picks patches by a softmax, and reports where and what they are."""

    centres: Tensor

    def __init__(self, grid: Grid, channels: int) -> None:
        super().__init__()
        self.project = nn.Linear(channels, WIDTH, bias=False)
        self.project.weight.data *= 0.7
        self.place = nn.Parameter(0.2 * torch.randn(*grid, WIDTH))
        self.mix = nn.Sequential(_Mixer(1), _Mixer(2), nn.ReLU(inplace=True))
        self.look = nn.Linear(WIDTH, HEADS)
        self.value = nn.Parameter(torch.randn(HEADS, WIDTH, VALUES) / math.sqrt(WIDTH))
        self.register_buffer("centres", patch_centres(grid).flatten(0, 1), persistent=False)

    def patches(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """`[N, patch, WIDTH]`, and where each head looks, `[N, HEADS, patch]`."""
        projected = self.project(features)
        patches = self.mix(projected.add_(self.place.to(projected.dtype))).flatten(1, 2)
        return patches, self.look(patches).float().mT.softmax(-1)

    def summary(self, patches: Tensor, heat: Tensor) -> Tensor:
        what = torch.einsum("nhw,hwv->nhv", heat @ patches, self.value)
        where = 4 * (heat[..., None] * self.centres).sum(-2)
        return torch.cat([where, what], -1).flatten(1)


class Seen(NamedTuple):
    position: Tensor  # [N, 3], metres from the middle of the workspace
    values: Tensor  # [N, outputs]
    heat_map: Tensor  # [N, camera, HEADS, patch]
    patches: Tensor  # [N, patch, WIDTH], of the first camera
    votes: Tensor  # [N, patch, 3]


class PatchEncoder(nn.Module):
    """Reads features `[N, camera, rows, columns, channels]` without averaging the patches away.

    Each patch of the first camera votes for a position, and head 0 weighs the votes. So the
    position rests on the few patches that show the arm, and cannot be recalled from the room.
    """

    def __init__(self, grid: Grid, channels: int, outputs: int, cameras: int = 2) -> None:
        super().__init__()
        self.views = nn.ModuleList(_View(grid, channels) for _ in range(cameras))
        self.vote = nn.Sequential(
            nn.Linear(WIDTH + 8, WIDTH), nn.ReLU(inplace=True), nn.Linear(WIDTH, 3)
        )
        self.anchor = mlp(8, 32, 3)
        self.head = mlp(cameras * HEADS * (2 + VALUES) + FOURIER, 256, 256, outputs)

    def locate(self, features: Tensor) -> Tensor:
        """Only the position, at half the cost: it needs the first camera's features alone."""
        return self._poll(*self._view(0).patches(features))[0]

    def forward(self, features: Tensor) -> Seen:
        seen = [
            self._view(camera).patches(features[:, camera]) for camera in range(len(self.views))
        ]
        position, votes = self._poll(*seen[0])
        summary = torch.cat(
            [self._view(camera).summary(*pair) for camera, pair in enumerate(seen)], -1
        )
        summary = F.dropout(summary, 0.1, self.training)
        values = self.head(torch.cat([summary, fourier_features(position.detach())], -1))
        return Seen(position, values, torch.stack([heat for _, heat in seen], 1), seen[0][0], votes)

    def _poll(self, patches: Tensor, heat: Tensor) -> tuple[Tensor, Tensor]:
        centres = self._view(0).centres
        place = torch.cat(
            [2 * centres, (4 * centres).sin(), (4 * centres).cos(), 2 * centres**2], -1
        )
        clues = torch.cat([patches, place.to(patches.dtype).expand(len(patches), -1, -1)], -1)
        votes = self.anchor(place) + 0.1 * self.vote(clues).float()
        return (heat[:, 0, :, None] * votes).sum(1), votes

    def _view(self, camera: int) -> _View:
        return cast(_View, self.views[camera])
