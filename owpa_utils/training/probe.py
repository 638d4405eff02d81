"""Trains the patch probe on frozen features, with the simulator's facts as labels."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from owpa_utils.latent.device import device
from owpa_utils.latent.layers import Grid, patch_centres
from owpa_utils.latent.patch_probe import PatchProbe, Reading, fuse, side_view
from owpa_utils.latent.predictor import Predictor, norm
from owpa_utils.training.data import Labels, Transitions, augment
from owpa_utils.training.optimise import optimise

SETS, FRAMES, POINTS = 32, 2, 48
WRIST = (-0.05, 0.0, 0.17)  # from the hand. The arm often hides the fingers, but not this.
CLIP = (-0.04, 0.12)  # metres: beyond these, a clearance's exact value changes no decision


def train_probe(
    data: Transitions,
    labels: Labels,
    steps: int,
    checkpoint: Path | None = None,
    find_hand: bool = True,
) -> PatchProbe:
    """A new probe, after `steps` batches of what `gather` gave. It resumes from any `checkpoint`.

    `find_hand` teaches the first camera's first head to look at the hand's pixel.
    """
    torch.manual_seed(0)
    probe = PatchProbe(*data.shape, cameras=data.features.shape[2])

    def losses(_: float) -> dict[str, Tensor]:
        sets, frames = data.draw(SETS, FRAMES)
        reading = probe(augment(data.frames(sets, frames)))
        terms = _label_losses(probe, reading, labels, sets, frames)
        if find_hand:
            terms |= _pointing_losses(reading, labels.hand[sets, frames], data.shape[0])
        return terms

    optimise(probe, losses, steps, checkpoint)
    return probe


def adapt_probe(
    probe: PatchProbe,
    predictor: Predictor,
    data: Transitions,
    labels: Labels,
    steps: int,
    checkpoint: Path | None = None,
) -> None:
    """Go on training with imagined frames mixed in: they are smoother than encoded ones."""
    imagined = SETS // 2

    def losses(_: float) -> dict[str, Tensor]:
        sets, frames = data.draw(SETS, FRAMES)
        features = data.frames(sets, frames)
        with torch.no_grad():
            pose, code = predictor.encode(features[:imagined].flatten(0, 1))
            decoded = predictor.decode(features[:imagined, 0], pose[::2], code[::2], pose[1::2])
        terms = _label_losses(probe, probe(augment(features)), labels, sets, frames)
        reading, index = probe(decoded), (sets[:imagined, 0], frames[:imagined, 1])
        terms["imagined"] = 40 * norm(reading.hand - labels.hand[index]).mean()
        return terms | {"imagined contact": 0.3 * _contact_loss(reading, labels.clearance[index])}

    optimise(probe, losses, steps, checkpoint, rate=6e-4)


def _label_losses(
    probe: PatchProbe, reading: Reading, labels: Labels, sets: Tensor, frames: Tensor
) -> dict[str, Tensor]:
    clearance = labels.clearance[sets, frames]
    chosen = torch.randint(labels.points.shape[1], (len(sets), FRAMES + 1, POINTS))
    scenes = torch.cat([reading.scene, fuse(reading.scene, reading.trust)[:, None]], 1)
    read = probe.clearance_at(scenes, labels.points[sets[..., None], chosen])
    error = (read - labels.field[sets[..., None], chosen].clamp(*CLIP)).abs()
    return {
        "hand": 60 * norm(reading.hand - labels.hand[sets, frames]).mean(),
        "clearance": 20 * F.l1_loss(reading.clearance, clearance.clamp(*CLIP)),
        "contact": _contact_loss(reading, clearance),
        "box": 20 * (reading.box - labels.box[sets]).abs().mean(),
        "field": 120 * error.mean(),
    }


def _contact_loss(reading: Reading, clearance: Tensor) -> Tensor:
    touching = (clearance[..., 0] <= 0).float()
    # Contacts are the rarer class.
    return F.binary_cross_entropy_with_logits(reading.contact, touching, 1 + 2 * touching)


def _pointing_losses(reading: Reading, hand: Tensor, grid: Grid) -> dict[str, Tensor]:
    """The patches round the wrist, in the side image, should get the weight and vote well."""
    place = side_view(hand.cpu() + torch.tensor(WRIST))
    offset = (
        (patch_centres(grid).flatten(0, 1) - place[..., None, :]) * torch.tensor(grid[::-1]) / 2
    )
    blob = (-0.5 * offset.square().sum(-1)).softmax(-1).to(device())
    return {
        "heat": -0.1 * (blob * (reading.heat_map[..., 0, 0, :] + 1e-8).log()).sum(-1).mean(),
        "votes": 30 * (blob * norm(reading.votes - hand[..., None, :])).sum(-1).mean(),
    }
