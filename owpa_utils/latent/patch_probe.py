"""The patch probe: reads facts from features, in kitchens it has never seen. Differentiable."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from owpa_utils.errors import OwpaError
from owpa_utils.latent.compression import Compression
from owpa_utils.latent.device import mixed_precision
from owpa_utils.latent.layers import FOURIER, WIDTH, Grid, PatchEncoder, fourier_features, mlp
from owpa_utils.sim.projection import SIDE_MATRIX, SIDE_POSITION
from owpa_utils.sim.task import HAND, KITCHEN, OBSTACLE, State
from owpa_utils.sim.workspace import HOME

CODE, MAP = 32, 12  # a scene is a code for the whole, and a map with this many channels a patch
FIELD_ODDS = 300.0  # log-odds of contact that a metre of clearance is worth; chosen on validation
_OUTPUTS = (2, 1, 6, CODE, CODE)
# Parts of the arm, from the hand: fingers, the gripper's two sides, and the top of the wrist.
_PARTS = ((0, 0, -0.02), (0, 0.12, 0.05), (0, -0.12, 0.05), (-0.08, 0, 0.32))


def side_view(points: Tensor) -> Tensor:
    """Points `[..., 3]` to the side image `[..., 2]`: x rightward and y downward, -1 to 1."""
    offset = points - points.new_tensor(SIDE_POSITION)
    scaled = (offset[..., None] * points.new_tensor(SIDE_MATRIX)).sum(-2)  # never in bfloat16
    return scaled[..., :2] / scaled[..., 2:]


@dataclass(frozen=True)
class Reading:
    """What the probe reads from each frame `[...]`. Metres, in the robot's base frame."""

    hand: Tensor  # [..., 3]
    clearance: Tensor  # [..., 2]: from the arm to the obstacle, and to the rest of the kitchen
    contact: Tensor  # [...]: log-odds of touching the obstacle; see `PatchProbe.contact_score`
    box: Tensor  # [..., 2, 3]: the obstacle's low and high corners
    scene: Tensor  # [..., S]: the kitchen's shape, for `PatchProbe.clearance_at`
    trust: Tensor  # [..., S]: how well this frame shows each part of `scene`
    heat_map: Tensor  # [..., camera, head, patch]; the side camera's head 0 weighs the votes
    votes: Tensor  # [..., patch, 3]: where each side patch puts the hand


def fuse(scenes: Tensor, trust: Tensor) -> Tensor:
    """One scene from several frames' `[..., frame, S]`: the arm hides different things in each."""
    return (trust.softmax(-2) * scenes).sum(-2)


class _Field(nn.Module):
    """Two clearances at each point, from the scene's code and its map near that point."""

    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.shift = nn.Linear(CODE, 2 * width)
        self.first = nn.Linear(FOURIER + len(_PARTS) * MAP, width)
        self.second, self.rest = nn.Linear(width, width), mlp(width, width, 2)

    def forward(self, code: Tensor, points: Tensor, nearby: Tensor) -> Tensor:
        early, late = self.shift(code).chunk(2, -1)
        hidden = F.silu(self.first(torch.cat([fourier_features(points), nearby], -1)) + early)
        return self.rest(F.silu(self.second(hidden) + late))


@dataclass(frozen=True)
class _Survey:
    """The clearance field, from all the frames seen so far."""

    probe: PatchProbe
    scenes: Tensor  # [frame, S]
    trust: Tensor

    @cached_property
    def scene(self) -> Tensor:
        return fuse(self.scenes, self.trust)

    def __call__(self, state: State) -> dict[str, Tensor]:
        with mixed_precision():
            read = self.probe.clearance_at(self.scene, state.hand.reshape(-1, 3))
        found = read.view(*state.hand.shape[:-1], 2).unbind(-1)
        return dict(zip(self.probe.clearances, found, strict=True))


class PatchProbe(nn.Module):
    """The book's `Probe`. Called on features, it gives a `Reading` of all that it can tell."""

    cameras, things, clearances = 1, (HAND,), (OBSTACLE, KITCHEN)
    home: Tensor
    threshold: Tensor  # on the contact score; set on validation kitchens
    margin: Tensor  # the clearance below which a path counts as a contact; likewise

    def __init__(self, grid: Grid, channels: int, cameras: int = 2) -> None:
        super().__init__()
        self.grid, self.channels = grid, channels
        self.compression: Compression | None = None  # for a world model that is not ours
        self.encoder = PatchEncoder(grid, channels, sum(_OUTPUTS), cameras)
        self.chart = nn.Linear(WIDTH, MAP + 1)
        self.field = _Field()
        self.register_buffer("home", torch.tensor(HOME, dtype=torch.float32), persistent=False)
        self.register_buffer("threshold", torch.zeros(()))
        self.register_buffer("margin", torch.zeros(()))

    def forward(self, features: Tensor) -> Reading:
        """Read features `[..., camera, rows, columns, channels]`."""
        features = self.compress(features)
        if features.shape[-4] < (cameras := len(self.encoder.views)):
            raise OwpaError(f"a whole reading needs {cameras} cameras; `read` needs only the first")
        seen = self.encoder(features.reshape(-1, *features.shape[-4:]))
        clearance, contact, box, code, code_trust = seen.values.split(_OUTPUTS, -1)
        chart, chart_trust = self.chart(seen.patches).float().mT.split([MAP, 1], 1)
        facts = (
            self.home + seen.position,
            0.1 * clearance,
            4 * contact[:, 0],
            self.home + 0.3 * box.view(-1, 2, 3),
            torch.cat([code, chart.flatten(1)], 1),
            torch.cat([code_trust, chart_trust.expand_as(chart).flatten(1)], 1),
            seen.heat_map,
            self.home + seen.votes,
        )
        return Reading(*(fact.view((*features.shape[:-4], *fact.shape[1:])) for fact in facts))

    def compress(self, features: Tensor) -> Tensor:
        """A world model's features `[..., camera, ...]`, as this probe's network takes them."""
        full = self.compression.mean.shape[-1] if self.compression else self.channels
        if (
            not torch.is_tensor(features)
            or features.ndim < 4
            or features.shape[-3:] != (*self.grid, full)
        ):
            raise OwpaError(
                f"this probe reads features [..., camera, {self.grid[0]}, {self.grid[1]}, {full}], "
                f"not {list(np.shape(features))}: use the probe that goes with the world model"
            )
        if self.compression:
            with torch.autocast(features.device.type, enabled=False):
                return self.compression(features.float())
        return features if torch.is_autocast_enabled(features.device.type) else features.float()

    def read(self, features: Tensor) -> State:
        """The hand alone, which needs only the side camera and takes half the time."""
        with mixed_precision():
            side = self.compress(features)[..., 0, :, :, :]
            position = self.encoder.locate(side.reshape(-1, *side.shape[-3:]))
        return State({HAND: self.home + position.view(*side.shape[:-3], 3)})

    def survey(self, features: Tensor, earlier: Any = None) -> _Survey:
        """The clearance field, from one frame `[camera, ...]` and any `earlier` survey."""
        with mixed_precision():
            reading = self(features[None])
        scenes, trust = reading.scene, reading.trust
        if earlier:
            scenes, trust = torch.cat([earlier.scenes, scenes]), torch.cat([earlier.trust, trust])
        return _Survey(self, scenes, trust)

    def contact_score(self, reading: Reading) -> Tensor:
        """Above zero `[...]` if the arm is touching the obstacle.

        The field at the hand is a second opinion, which errs in other frames than the first.
        """
        room = self.clearance_at(reading.scene, reading.hand[..., None, :])[..., 0, 0]
        return reading.contact - FIELD_ODDS * room - self.threshold

    def hand(self, side: Tensor) -> Tensor:
        """The hand `[..., 3]`, from side features `[..., rows, columns, channels]`."""
        return self.read(side.unsqueeze(-4)).hand

    def clearance_at(self, scene: Tensor, points: Tensor) -> Tensor:
        """The clearances `[..., P, 2]` that the arm would have in `scene` `[..., S]` with its hand
        at `points` `[..., P, 3]`.
        """
        chart = scene[..., CODE:].reshape(-1, MAP, *self.grid)
        places = side_view(points[..., None, :] + points.new_tensor(_PARTS))
        nearby = F.grid_sample(
            chart, places.view(len(chart), -1, len(_PARTS), 2), align_corners=False
        )
        nearby = nearby.permute(0, 2, 3, 1).reshape(*points.shape[:-1], -1)
        return 0.1 * self.field(scene[..., None, :CODE], points - self.home, nearby)
