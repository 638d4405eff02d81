"""The folder of trained weights: `predictor.safetensors` and `probe.safetensors`."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from owpa_utils.files import replacing
from owpa_utils.latent.compression import Compression
from owpa_utils.latent.device import device
from owpa_utils.latent.models import FORMAT, PREDICTOR, PROBE, read_record
from owpa_utils.latent.patch_probe import PatchProbe
from owpa_utils.latent.predictor import Predictor

# What format 1 calls the networks' parts.
_STORED = {"encoder": "reader", "dynamics": "mover", "decoders": "painters"}


def halved(model: nn.Module) -> dict[str, Tensor]:
    """Its weights in float16, which halves the file. Calibration runs on these."""
    return _renamed({n: value.cpu().half() for n, value in model.state_dict().items()}, _STORED)


def _renamed(tensors: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    parts = {name.partition("."): value for name, value in tensors.items()}
    return {names.get(head, head) + dot + rest: v for (head, dot, rest), v in parts.items()}


def save(path: Path, tensors: dict[str, Tensor], record: dict[str, Any]) -> None:
    """`record` holds `grid`, `channels`, and whatever says how the weights were made."""
    with replacing(path) as scratch:
        metadata = {"owpa": json.dumps({"format": FORMAT, **record})}
        save_file({name: value.contiguous() for name, value in tensors.items()}, scratch, metadata)
        scratch.chmod(0o644)  # safetensors writes it private


def load_predictor(folder: Path) -> tuple[Compression, Predictor]:
    record, tensors = read_record(folder / PREDICTOR), load_file(folder / PREDICTOR)
    compression = Compression(tensors.pop("mean"), tensors.pop("axes")).to(device())
    predictor = Predictor(tuple(record["grid"]), record["channels"])
    freeze(predictor, tensors)
    return compression, predictor


def load_probe(folder: Path) -> PatchProbe:
    record, tensors = read_record(folder / PROBE), load_file(folder / PROBE)
    parts = [tensors.pop(name) for name in ("mean", "axes") if name in tensors]
    probe = freeze(PatchProbe(tuple(record["grid"]), record["channels"]), tensors)
    probe.compression = Compression(*parts).to(device()) if parts else None
    return probe


def freeze[M: nn.Module](model: M, tensors: dict[str, Any], strict: bool = True) -> M:
    """`model` with the weights that `halved` gave, ready to use."""
    named = _renamed(tensors, {stored: name for name, stored in _STORED.items()})
    model.load_state_dict({name: torch.as_tensor(value) for name, value in named.items()}, strict)
    return model.to(device()).eval().requires_grad_(False)
