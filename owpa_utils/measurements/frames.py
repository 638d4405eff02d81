"""Training data: rollouts in many kitchens, and their compressed features."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch

from owpa_utils.device import device
from owpa_utils.experiments.rollouts import label_field, roll_out
from owpa_utils.latent.compression import Compression
from owpa_utils.measurements.references import EncoderRef, KitchenRef
from owpa_utils.seeds import stream
from owpa_utils.sim.cameras import Cameras
from owpa_utils.store.stages import stage
from owpa_utils.store.units import Unit, read_unit


@stage(1, ["sim"])
def rollouts(kitchen: KitchenRef, repeat: int = 0) -> Unit:
    """Each `repeat` gives new rollouts in the same kitchen."""
    room, rng = kitchen.load(), stream(kitchen.seed, "rollouts", repeat)
    box = room.sim.obstacle
    return roll_out(room, rng) | label_field(room, rng) | {"box": np.array([box.low, box.high])}


def encode_poses(kitchen: KitchenRef, encoder: EncoderRef, joints: np.ndarray) -> torch.Tensor:
    """Full features `[N, camera, rows, columns, channels]` of the arm at the poses `[N, 7]`."""
    model = encoder.load()
    with Cameras(kitchen.load().sim, model.frame_size) as cameras:
        return model.encode(np.array([cameras(pose) for pose in joints]))


@stage(1, [rollouts, "render", "encode"], parallel=False)
def principal_axes(kitchens: tuple[KitchenRef, ...], encoder: EncoderRef) -> Unit:
    fitted = Compression.fit(
        encode_poses(kitchen, encoder, rollouts(kitchen=kitchen)["joints"][1::4])
        for kitchen in kitchens
    )
    return {name: value.numpy() for name, value in fitted.state_dict().items()}


@dataclass(frozen=True)
class CompressionRef:
    """A stored `principal_axes` unit."""

    path: Path

    @property
    def key(self) -> str:
        return self.load()[1]

    def load(self) -> tuple[Compression, str]:
        return _compression(self.path, self.path.stat().st_mtime_ns)


@cache
def _compression(path: Path, _modified: int) -> tuple[Compression, str]:
    import hashlib

    unit = read_unit(path)
    compression = Compression(torch.tensor(unit["mean"]), torch.tensor(unit["axes"]))
    return compression.to(device()), hashlib.sha256(unit["axes"].tobytes()).hexdigest()


@stage(1, [rollouts, "render", "encode"])
def training_frames(
    kitchen: KitchenRef, encoder: EncoderRef, compression: CompressionRef, repeat: int = 0
) -> Unit:
    unit = rollouts(kitchen=kitchen, repeat=repeat)
    features = compression.load()[0](encode_poses(kitchen, encoder, unit["joints"]))
    return unit | {"features": features.half().cpu().numpy()}
