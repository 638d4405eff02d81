"""A thin adapter over the user's own RoboJEPA checkout and checkpoint.

Its calls follow upstream's `app/robo_jepa/world_model.py` at commit 0170dc2. It has not been
run on released weights: `owpa doctor --predictor FOLDER` tests it on yours.
"""

import traceback
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from owpa_utils.errors import NoGradientError, OwpaError
from owpa_utils.latent.device import device
from owpa_utils.latent.world import Context, Wanted

VIEWS = (0, 2)  # its ids for the left and wrist cameras
EMBODIMENT = 3  # franka_omron_state_delta
ENCODER_FILE = "encoder.pth.tar"
CLIP = 16  # frames in the clips that it was trained on
STATE = 14  # numbers in the robot's state, which upstream pads
AGREE = 0.02  # mean absolute difference between features that are equal but for rounding


def predictor_file(folder: Path) -> Path:
    """The one weights file beside the encoder's. Released ones are named after their size."""
    found = [path for path in sorted(folder.glob("*.pth.tar")) if path.name != ENCODER_FILE]
    if len(found) != 1 or not (folder / ENCODER_FILE).is_file():
        raise OwpaError(
            f"{folder} must hold config.json, {ENCODER_FILE} and exactly one other .pth.tar"
        )
    return found[0]


def upstream() -> Any:
    try:
        return import_module("app.robo_jepa.world_model")
    except ImportError as error:
        raise OwpaError(
            f"cannot import RoboJEPA (no {error.name}): put its checkout on PYTHONPATH, and "
            'pip install ".[robojepa]"'
        ) from error


@dataclass(frozen=True)
class RoboJepa:
    folder: Path
    repeat: int = 2  # each action is fed as this many equal parts, as upstream's planner does
    chunk: int = 16  # the 300M model's cache takes 473 MB a candidate
    cached: bool = True

    frame_size: ClassVar[tuple[int, int]] = (240, 320)
    reads_robot_state: ClassVar[bool] = True

    @cached_property
    def model(self) -> Any:
        load, weights = upstream().WorldModel.load_pretrained, predictor_file(self.folder).name
        try:
            return load(
                str(self.folder), load_decoder=False, device=str(device()), weights_filename=weights
            )
        except Exception as error:  # Neither upstream nor torch.hub has one type for these.
            reason = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
            frames = traceback.walk_tb(error.__traceback__)
            if any(frame.f_globals.get("__name__") == "torch.hub" for frame, _ in frames):
                raise OwpaError(
                    f"RoboJEPA cannot load its encoder's code through torch.hub ({reason}): set "
                    "VJEPA2_HUB_REPO to a clone of facebookresearch/vjepa2 that has V-JEPA 2.1"
                ) from error
            raise OwpaError(f"RoboJEPA cannot load {self.folder} ({reason})") from error

    def promises(self, context: Context, actions: Tensor) -> dict[str, bool]:
        """What this model must do beyond the contract of all world models, and whether it does."""
        other = replace(self, cached=not self.cached)
        vars(other)["model"] = self.model  # a second copy would not fit the GPU
        one, two = (torch.cat(list(m.imagine(context, actions, Wanted()))) for m in (self, other))
        missing = self.missing_keys()
        lacks = f" (it lacks {', '.join(missing[:3])})" if missing else ""
        return {
            "cached and uncached rollouts agree": bool(
                (one.float() - two.float()).abs().mean() < AGREE
            ),
            f"the checkpoint has every weight{lacks}": not missing,
        }

    def missing_keys(self) -> list[str]:
        """Weights that the checkpoint lacks. Upstream leaves them random without a word."""
        saved = torch.load(predictor_file(self.folder), "cpu", weights_only=True, mmap=True)
        names = {name.replace("module.", "") for name in saved.get("predictor") or saved["model"]}
        return sorted(self.model.transition_model.state_dict().keys() - names)

    def encode(self, frames: np.ndarray) -> Tensor:
        images = frames.reshape(-1, *frames.shape[-3:])
        parts = [
            self.model.encode(
                images[at : at + self.chunk], self.frame_size, str(device()), torch.float16
            )
            for at in range(0, len(images), self.chunk)
        ]
        return torch.cat(parts).float().unflatten(0, frames.shape[:-3])

    def imagine(self, context: Context, actions: Tensor, wanted: Wanted) -> Iterator[Tensor]:
        if context.robot is None:
            raise OwpaError("RoboJEPA needs the robot's state in its context")
        if actions.requires_grad:
            raise NoGradientError("RoboJEPA's cached rollout")
        robot = torch.tensor(context.robot[-2:], dtype=torch.float32, device=device())
        for chunk in actions.to(device(), torch.float32).split(self.chunk):
            yield wanted.select(self._roll_out(context.features[-2:], robot, chunk))

    @torch.no_grad()
    def _roll_out(self, features: Tensor, robot: Tensor, actions: Tensor) -> Tensor:
        count = len(actions)
        # The latest two moments, seen or imagined: each is features and the robot's state.
        recent = [
            (frame.expand(count, *frame.shape), pose.expand(count, -1))
            for frame, pose in zip(features, robot, strict=True)
        ]
        state, frames, steps = self._start(recent), len(recent), []
        for action in actions.unbind(1):
            for _ in range(self.repeat):
                # Its positions in time are absolute, and upstream's cache counts on past those
                # that were trained. So a full clip's last two frames begin a new one.
                if frames == CLIP:
                    del state  # two caches would not fit the GPU
                    state, frames = self._start(recent), len(recent)
                # Seven wide: the translation, no rotation, and no change of the gripper.
                predicted, state = self._step(F.pad(action / self.repeat, (0, 4)), state)
                recent = [recent[-1], (predicted[:, -1].to(device()), state.states[:, -1, :STATE])]
                frames += 1
            steps.append(recent[-1][0])
        return torch.stack(steps, 1)

    def _start(self, moments: list[tuple[Tensor, Tensor]]) -> Any:
        """Upstream's state after one or two moments, built as its own planner builds it."""
        (older, before), (newer, after) = moments[0], moments[-1]
        state = upstream().WorldModelState.from_features(
            older[:, None].float().contiguous(),
            states=before[:, None].contiguous(),
            view_map=torch.tensor([VIEWS] * len(older)),
            embodiment_ids=torch.full((len(older), 1), EMBODIMENT),
        )
        state = state.to(device())
        if len(moments) == 2:
            # Step through the older frame, then put the newer in place of what was predicted.
            _, state = self._step(after - before, state)
            state.features[:, -1] = newer
            state.states[:, -1, :STATE] = after
        return state

    def _step(self, action: Tensor, state: Any) -> tuple[Tensor, Any]:
        with torch.autocast("cuda", torch.float16, enabled=device().type == "cuda"):
            return self.model.step(
                action[:, None], state, use_cache=self.cached, device=str(device())
            )
