"""Parts that the predictor and the probe have in common. Each trains its own copy."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Grid = tuple[int, int]  # rows, columns
WIDTH, HEADS, VALUES = 64, 16, 12
OCTAVES = 3
WAVES = 3 * (1 + 2 * OCTAVES)  # width of `waves`


class Precise(nn.Linear):
    """A last layer that stays in float32: bfloat16 would round positions to millimetres."""

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(input.float())


def mlp(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in zip(widths[:-2], widths[1:-1], strict=True):
        layers += [nn.Linear(inputs, outputs), nn.SiLU()]
    last = Precise(*widths[-2:])
    last.weight.data *= 0.1
    last.bias.data.zero_()
    return nn.Sequential(*layers, last)


def waves(points: Tensor) -> Tensor:
    """Offsets `[..., 3]` in metres, with sines and cosines that let a network draw sharp edges."""
    angles = torch.cat([points * (6.0 * 2**octave) for octave in range(OCTAVES)], -1)
    return torch.cat([4 * points, angles.sin(), angles.cos()], -1)


def patch_centres(grid: Grid) -> Tensor:
    """`[rows, columns, 2]`: x to the right and y downward, from -1 to 1 across the image."""
    y, x = ((2 * torch.arange(side) + 1) / side - 1 for side in grid)
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), -1)


class Field(nn.Module):
    """A function of a point in space, shaped by a code that describes one kitchen."""

    def __init__(self, code: int, outputs: int, width: int = 128) -> None:
        super().__init__()
        self.shift = nn.Linear(code, 2 * width)
        self.first, self.second = nn.Linear(WAVES, width), nn.Linear(width, width)
        self.rest = mlp(width, width, outputs)

    def forward(self, shift: Tensor, points: Tensor) -> Tensor:
        """`shift` is `self.shift(code)`, which a caller computes once for many points."""
        early, late = shift.chunk(2, -1)
        return self.rest(F.silu(self.second(F.silu(self.first(waves(points)) + early)) + late))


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
        return patches + mixed.permute(0, 2, 3, 1)


class _View(nn.Module):
    """One camera. Each head picks patches by a softmax, and reports where and what they are."""

    centres: Tensor

    def __init__(self, grid: Grid, channels: int) -> None:
        super().__init__()
        self.project = nn.Linear(channels, WIDTH, bias=False)
        self.project.weight.data *= 0.7
        self.place = nn.Parameter(0.2 * torch.randn(*grid, WIDTH))
        self.mix = nn.Sequential(_Mixer(1), _Mixer(2), nn.ReLU())
        self.look = nn.Linear(WIDTH, HEADS)
        self.value = nn.Parameter(torch.randn(HEADS, WIDTH, VALUES) / math.sqrt(WIDTH))
        self.register_buffer("centres", patch_centres(grid).flatten(0, 1), persistent=False)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        projected = self.project(features)
        patches = self.mix(projected + self.place.to(projected.dtype)).flatten(1, 2)
        heat = self.look(patches).float().mT.softmax(-1)  # [N, HEADS, patches]
        what = torch.einsum("nhw,hwv->nhv", heat @ patches, self.value)
        where = 4 * (heat[..., None] * self.centres).sum(-2)
        return torch.cat([where, what], -1).flatten(1), heat


class Reader(nn.Module):
    """Features `[N, camera, rows, columns, channels]` to `[N, outputs]`, keeping the patches."""

    def __init__(self, grid: Grid, channels: int, outputs: int, cameras: int = 2) -> None:
        super().__init__()
        self.views = nn.ModuleList(_View(grid, channels) for _ in range(cameras))
        self.head = mlp(cameras * HEADS * (2 + VALUES), 256, 256, outputs)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Also returns where each head looks: `[N, camera, HEADS, patches]`."""
        seen = [view(features[:, camera]) for camera, view in enumerate(self.views)]
        summary = torch.cat([values for values, _ in seen], -1)
        return self.head(summary), torch.stack([heat for _, heat in seen], 1)
