"""Light stand-ins for kitchens and models. Each has a `key`, and loads only when work needs it."""

import hashlib
import shlex
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor

from owpa_utils.errors import OwpaError
from owpa_utils.files import sha256
from owpa_utils.latent import hub, robojepa, weights
from owpa_utils.latent.compression import Compression
from owpa_utils.latent.device import device
from owpa_utils.latent.encoder import Encoder, load_encoder
from owpa_utils.latent.probe import Probe
from owpa_utils.latent.world import Context, LatentWorld, WorldModel
from owpa_utils.locations import DATA
from owpa_utils.sim.cameras import Cameras, renderer_name
from owpa_utils.sim.faults import HEALTHY
from owpa_utils.sim.kitchens import BUILTIN, Kitchen, archive_path, load_kitchen


@dataclass(frozen=True)
class KitchenRef:
    seed: int
    source: str = BUILTIN

    @property
    def key(self) -> Any:
        if self.source == BUILTIN:
            return self.seed
        return [self.seed, sha256(archive_path(self.source, self.seed))]

    def load(self) -> Kitchen:
        """The kitchen, healthy and at its start. Stages that follow each other share one."""
        kitchen = _kitchen(self.seed, self.source, str(self.key))
        kitchen.sim.fault = HEALTHY
        kitchen.reset()
        return kitchen


@lru_cache(maxsize=1)
def _kitchen(seed: int, source: str, _content: str) -> Kitchen:
    return load_kitchen(seed, source)


@dataclass(frozen=True)
class EncoderRef:
    name: str = hub.DEFAULT_ENCODER
    blocks: int | None = None

    @classmethod
    def parse(cls, text: str) -> EncoderRef:
        """A model's name or folder; "NAME@12" reads it after its twelfth block."""
        name, _, blocks = text.rpartition("@")
        return cls(name, int(blocks)) if name and blocks.isdecimal() else cls(text)

    def __str__(self) -> str:
        return self.name if self.blocks is None else f"{self.name}@{self.blocks}"

    @property
    def key(self) -> Any:
        return [hub.revision(self.name), self.blocks]

    def check(self) -> None:
        hub.model_folder(self.name)
        renderer_name()

    def load(self) -> Encoder:
        return load_encoder(self.name, self.blocks)


@dataclass(frozen=True)
class WeightsRef:
    """A folder that `owpa train` wrote, with the encoder that it was trained on."""

    folder: Path = DATA / "weights"
    encoder: EncoderRef = EncoderRef()

    @property
    def key(self) -> Any:
        record = weights.read_record(self.folder / weights.PREDICTOR)
        if record["encoder_key"] != self.encoder.key:
            raise OwpaError(
                f"these weights were trained on {record['encoder']}, not {self.encoder}: run "
                f"`owpa train --encoder {shlex.quote(str(self.encoder))} --out DIR`, "
                "then pass -p predictor DIR"
            )
        return [self.encoder.key, sha256(self.folder / weights.PREDICTOR)]

    def __str__(self) -> str:
        return f"the predictor for {self.encoder}"

    def check(self) -> None:
        self.encoder.check()

    def load(self) -> LatentWorld:
        return _world(self, str(self.key))


@lru_cache(maxsize=1)
def _world(ref: WeightsRef, _content: str) -> LatentWorld:
    return LatentWorld((ref.encoder.name, ref.encoder.blocks), *weights.load_predictor(ref.folder))


@dataclass(frozen=True, eq=False)
class CompressionRef:
    mean: np.ndarray
    axes: np.ndarray

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(self.axes.tobytes()).hexdigest()

    def load(self) -> Compression:
        return Compression(torch.tensor(self.mean), torch.tensor(self.axes)).to(device())


@dataclass(frozen=True)
class FeaturesRef:
    """The encoder and compression of some weights: all that their encoded frames depend on."""

    world: WeightsRef

    @cached_property
    def compression(self) -> CompressionRef:
        with safe_open(self.world.folder / weights.PREDICTOR, "np") as file:
            return CompressionRef(file.get_tensor("mean"), file.get_tensor("axes"))

    @property
    def key(self) -> Any:
        return [self.world.key[0], self.compression.key]

    def check(self) -> None:
        self.world.check()

    def load(self) -> LatentWorld:
        return self.world.load()


@dataclass(frozen=True)
class ProbeRef:
    folder: Path = DATA / "weights"

    @property
    def record(self) -> dict[str, Any]:
        """How it was trained and calibrated."""
        return weights.read_record(self.folder / weights.PROBE)

    @property
    def key(self) -> str:
        _ = self.record  # refuses a missing or damaged file
        return sha256(self.folder / weights.PROBE)

    def load(self) -> Probe:
        return _probe(self.folder, self.key)


@lru_cache(maxsize=1)
def _probe(folder: Path, _content: str) -> Probe:
    return weights.load_probe(folder)


@dataclass(frozen=True)
class RoboJepaRef:
    folder: Path
    repeat: int = 2
    worker_bytes = 17e9  # the 300M models, and the cache of one chunk

    @property
    def key(self) -> Any:
        files = ("config.json", robojepa.ENCODER_FILE, robojepa.predictor_file(self.folder).name)
        return [*(sha256(self.folder / name) for name in files), self.repeat]

    def __str__(self) -> str:
        return f"RoboJEPA ({self.folder.name})"

    def check(self) -> None:
        robojepa.upstream()
        renderer_name()

    def load(self) -> WorldModel:
        return _robojepa(self.folder, self.repeat)


_robojepa = lru_cache(maxsize=1)(robojepa.RoboJepa)
WorldRef = WeightsRef | RoboJepaRef
SeerRef = EncoderRef | FeaturesRef | WorldRef  # anything that can encode frames


def world_ref(predictor: str, encoder: EncoderRef) -> WorldRef:
    """`predictor` is "builtin", a folder from `owpa train`, or a RoboJEPA checkpoint's folder.

    "FOLDER@1" feeds RoboJEPA each action whole, not in two halves.
    """
    if predictor == BUILTIN:
        return WeightsRef(encoder=encoder)
    parsed = EncoderRef.parse(predictor)
    folder = Path(parsed.name).expanduser().resolve()
    if (folder / "config.json").is_file():
        return RoboJepaRef(folder, parsed.blocks or 2)
    if (folder / weights.PREDICTOR).is_file():
        return WeightsRef(folder, encoder)
    raise OwpaError(
        f"no predictor in {predictor!r}: give {BUILTIN}, a folder from `owpa train`, or a "
        "RoboJEPA checkpoint's folder"
    )


def encode_poses(kitchen: Kitchen, seer: SeerRef, joints: np.ndarray, wrist: bool = True) -> Tensor:
    """Features `[N, camera, rows, columns, channels]` of the arm at the poses `[N, 7]`."""
    model = seer.load()
    with Cameras(kitchen.sim, model.frame_size) as cameras:
        return model.encode(np.array([cameras(pose, wrist) for pose in joints]))


def context_here(room: Kitchen, world: WorldRef) -> Context:
    robot = room.sim.robot_state()[None] if world.load().reads_robot_state else None
    return Context(encode_poses(room, world, room.sim.joints[None]), robot)
