"""Trains the predictor from features and actions alone."""

from pathlib import Path

import torch
from torch import Tensor

from owpa_utils.latent.device import device
from owpa_utils.latent.predictor import CODE, Predictor, aim, norm
from owpa_utils.training.data import Transitions, augment
from owpa_utils.training.optimise import optimise

PAIRS, DECODED, MOVES, PUSHES = 32, 20, 3, 6


def train_predictor(
    data: Transitions, pushes: Transitions, steps: int, checkpoint: Path | None = None
) -> Predictor:
    """`pushes` holds more moves, seen by the side camera alone, in the first sets' kitchens."""
    torch.manual_seed(0)
    model = Predictor(*data.shape)
    # The latest pose read from every frame. With it, one frame's code can be tested on all the
    # moves made in its kitchen, without reading their frames again.
    poses, pushed = (torch.full_like(each.action, torch.nan) for each in (data, pushes))

    def misses(
        source: Transitions, table: Tensor, sets: Tensor, code: Tensor, count: int
    ) -> tuple[Tensor, Tensor]:
        """Frames `[N, 2 × count]` whose moves test the codes `[N, 2, CODE]`, and the loss."""
        _, ends = source.draw(len(sets), 2 * count, first=1)
        start, end = table[sets, source.before(ends)], table[sets, ends]
        known, shape = (start + end).isfinite().all(-1), (len(sets), 2, count, 3)
        # Noise keeps a code from naming its kitchen, whose moves could then be learned by heart.
        code = (
            code[:, :, None]
            + 0.3 * code.detach().std() * code.new_empty(*shape[:3], CODE).normal_()
        )
        reached = model.step(
            start.nan_to_num().view(shape), code, source.action[sets, ends].view(shape)
        )
        miss = norm(reached.flatten(1, 2) - end.nan_to_num())
        return ends, (torch.log1p(miss / 0.05) * known).sum() / known.sum().clamp_min(1)

    def losses(done: float) -> dict[str, Tensor]:
        sets, after = data.draw(PAIRS, 1, first=1)
        sets[PAIRS // 2 :] %= len(pushed)
        frames = torch.cat([data.before(after), after], 1)
        features = data.frames(sets, frames)
        pose, code = (
            part.unflatten(0, (PAIRS, 2)) for part in model.encode(augment(features).flatten(0, 1))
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

        with torch.no_grad():  # one set a step keeps these poses fresh enough
            turn = round(done * steps) % len(pushed)
            pushed[turn] = model.encoder.locate(pushes.features[turn, :, 0].to(features))
        ends, dynamics = misses(data, poses, sets, code, MOVES)
        dynamics = (
            dynamics + misses(pushes, pushed, sets[PAIRS // 2 :], code[PAIRS // 2 :], PUSHES)[1]
        )

        # Half of the frames to decode are any frame of the kitchen, as after many steps.
        few, seen = sets[:DECODED], pose[:DECODED, 0].detach()
        other = ends[:DECODED, :1]
        far = poses[few, other].isfinite().all(-1).cpu() & (torch.rand(DECODED, 1) < 0.5)
        wanted = torch.where(far, other, after[:DECODED])
        decoded = model.decode(
            features[:DECODED, 0], seen, code[:DECODED, 0], poses[few, wanted][:, 0]
        )
        decoding = (decoded - data.frames(few, wanted)[:, 0]).abs().mean(dtype=torch.float32)
        return {"odometry": odometry, "dynamics": 3 * dynamics, "decoding": 5 * decoding}

    optimise(
        model.to(device()), losses, steps, checkpoint, memory={"poses": poses, "pushed": pushed}
    )
    return model
