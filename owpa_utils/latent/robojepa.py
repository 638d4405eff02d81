"""A thin adapter over the user's own RoboJEPA checkout and checkpoint.

Its calls follow upstream's `app/robo_jepa/world_model.py` at commit 0170dc2. It has not been
run on released weights: `owpa doctor --predictor FOLDER` tests it on yours.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from owpa_utils.errors import OwpaError
from owpa_utils.latent.device import device
from owpa_utils.latent.world import Context, Wanted

VIEWS = (0, 2)  # its ids for the left and wrist cameras
EMBODIMENT = 3  # franka_omron_state_delta
ENCODER_FILE = "encoder.pth.tar"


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
        return upstream().WorldModel.load_pretrained(
            str(self.folder),
            load_decoder=False,
            device=str(device()),
            weights_filename=predictor_file(self.folder).name,
        )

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
            raise OwpaError("RoboJEPA's cached rollout has no gradient: plan with CEM")
        robot = torch.tensor(context.robot[-2:], dtype=torch.float32, device=device())
        for chunk in actions.to(device(), torch.float32).split(self.chunk):
            yield wanted.select(self._roll_out(context.features[-2:], robot, chunk))

    @torch.no_grad()
    def _roll_out(self, features: Tensor, robot: Tensor, actions: Tensor) -> Tensor:
        count = len(actions)
        state = upstream().WorldModelState.from_features(
            features[None, :1],
            states=robot[None, :1],
            view_map=torch.tensor([VIEWS]),
            embodiment_ids=torch.tensor([[EMBODIMENT]]),
        )
        state = state.to(device()).repeat(count)
        if len(features) == 2:
            # Step through the older frame, then put what was seen in place of what was predicted.
            _, state = self._step((robot[1] - robot[0]).expand(count, -1), state)
            state.features[:, -1] = features[1]
            state.states[:, -1, : robot.shape[1]] = robot[1]
        steps = []
        for action in actions.unbind(1):
            for _ in range(self.repeat):
                # Seven wide: the translation, no rotation, and no change of the gripper.
                predicted, state = self._step(F.pad(action / self.repeat, (0, 4)), state)
            steps.append(predicted[:, -1].to(device()))
        return torch.stack(steps, 1)

    def _step(self, action: Tensor, state: Any) -> tuple[Tensor, Any]:
        with torch.autocast("cuda", torch.float16, enabled=device().type == "cuda"):
            return self.model.step(
                action[:, None], state, use_cache=self.cached, device=str(device())
            )
