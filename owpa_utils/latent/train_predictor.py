"""Trains the predictor from features and actions alone."""

from pathlib import Path

import torch
from torch import Tensor

from owpa_utils.device import device
from owpa_utils.latent.optimise import optimise
from owpa_utils.latent.predictor import Predictor, aim, norm
from owpa_utils.latent.rollout_set import Experience, disguise

PAIRS, PAINTED, MOVES = 32, 20, 6


def train_predictor(data: Experience, steps: int, checkpoint: Path | None = None) -> Predictor:
    torch.manual_seed(0)
    model = Predictor(*data.shape)
    # The latest pose read from every frame. With it, one frame's code can be tested on all the
    # moves made in its kitchen, without reading their frames again.
    poses = torch.full_like(data.action, torch.nan)

    def losses(done: float) -> dict[str, Tensor]:
        sets, after = data.draw(PAIRS, 1, first=1)
        frames = torch.cat([data.before(after), after], 1)
        features = data.frames(sets, frames)
        pose, code = (
            part.unflatten(0, (PAIRS, 2)) for part in model.read(disguise(features).flatten(0, 1))
        )
        poses[sets, frames] = pose.detach()

        # A free move changes the pose by its action. Blocked moves are outliers to that rule,
        # which this loss ignores more and more as its scale narrows.
        scale, action = 0.008 + 0.1 * max(0.0, 1 - 6 * done) ** 2, data.action[sets, after][:, 0]
        # The ball joins in once its centre has been learned; before that it would bend the poses.
        sent = aim(pose[:, 0], action, model.centre) if done > 0.2 else pose[:, 0] + action
        odometry = torch.log1p(norm(pose[:, 1] - sent) / scale).mean()
        # Actions fix only differences of poses. This keeps their common offset from wandering.
        odometry = odometry + 10 * pose.mean((0, 1)).square().sum()

        _, ends = data.draw(PAIRS, 2 * MOVES, first=1)
        start, end = poses[sets, data.before(ends)], poses[sets, ends]
        known = (start + end).isfinite().all(-1)
        shape = (PAIRS, 2, MOVES, 3)
        actions = data.action[sets, ends].view(shape)
        reached = model.move(start.nan_to_num().view(shape), code[:, :, None], actions)
        miss = norm(reached.flatten(1, 2) - end.nan_to_num())
        dynamics = (torch.log1p(miss / 0.05) * known).sum() / known.sum().clamp_min(1)

        # Half of the frames to paint are any frame of the kitchen, as after many steps.
        few, seen = sets[:PAINTED], pose[:PAINTED, 0].detach()
        other = ends[:PAINTED, :1]
        far = poses[few, other].isfinite().all(-1).cpu() & (torch.rand(PAINTED, 1) < 0.5)
        wanted = torch.where(far, other, after[:PAINTED])
        painted = model.paint(
            features[:PAINTED, 0], seen, code[:PAINTED, 0], poses[few, wanted][:, 0]
        )
        painting = (painted - data.frames(few, wanted)[:, 0]).abs().mean(dtype=torch.float32)
        return {"odometry": odometry, "dynamics": 4 * dynamics, "painting": 5 * painting}

    optimise(model.to(device()), losses, steps, checkpoint, memory={"poses": poses})
    return model
