"""The patch probe: reads facts from features, in kitchens it has never seen. Differentiable."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from owpa_utils.latent.layers import Field, Grid, Reader
from owpa_utils.sim.workspace import HOME

SCENE = 48
_OUTPUTS = (3, 2, 1, 6, SCENE, SCENE)


@dataclass(frozen=True)
class Reading:
    """What the probe reads from each frame `[...]`. Metres, in the robot's base frame."""

    hand: Tensor  # [..., 3]
    clearance: Tensor  # [..., 2]: from the arm to the obstacle, and to the rest of the kitchen
    contact: Tensor  # [...]: above zero if the arm is touching the obstacle
    box: Tensor  # [..., 2, 3]: the obstacle's low and high corners
    scene: Tensor  # [..., SCENE]: the kitchen's shape, for `Probe.clearance_at`
    trust: Tensor  # [..., SCENE]: how well this frame shows each part of `scene`
    heat: Tensor  # [..., camera, head, patch]; the side camera's head 0 looks for the hand

    def fused(self, axis: int = 0) -> Tensor:
        """One `scene` from several frames of a kitchen: the arm hides different things in each."""
        return (self.trust.softmax(axis) * self.scene).sum(axis)


class Probe(nn.Module):
    home: Tensor
    threshold: Tensor  # on the contact score; set on validation kitchens
    margin: Tensor  # the clearance below which a path counts as a contact; likewise

    def __init__(self, grid: Grid, channels: int, cameras: int = 2) -> None:
        super().__init__()
        self.reader = Reader(grid, channels, sum(_OUTPUTS), cameras)
        self.field = Field(SCENE, 4)
        self.register_buffer("home", torch.tensor(HOME, dtype=torch.float32), persistent=False)
        self.register_buffer("threshold", torch.zeros(()))
        self.register_buffer("margin", torch.zeros(()))

    def forward(self, features: Tensor) -> Reading:
        """Read features `[..., camera, rows, columns, channels]`."""
        frames = features.shape[:-4]
        values, heat = self.reader(features.reshape(-1, *features.shape[-4:]))
        hand, clearance, contact, box, scene, trust = values.view(*frames, -1).split(_OUTPUTS, -1)
        return Reading(
            hand=self.home + 0.3 * hand,
            clearance=0.1 * clearance,
            contact=4 * contact[..., 0] - self.threshold,
            box=self.home + 0.3 * box.unflatten(-1, (2, 3)),
            scene=scene,
            trust=trust,
            heat=heat.view(*frames, *heat.shape[1:]),
        )

    def clearance_at(self, scene: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        """The clearances `[..., 2]` that the arm would have with its hand at `points` `[..., 3]`,
        and their expected absolute errors. `scene` is `[SCENE]`, or broadcasts against `points`.
        """
        mean, doubt = self.field(self.field.shift(scene), points - self.home).chunk(2, -1)
        return 0.1 * mean, 0.001 + 0.02 * F.softplus(doubt)
