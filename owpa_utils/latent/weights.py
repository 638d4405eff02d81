"""The folder of trained weights: `predictor.safetensors` and `probe.safetensors`."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from owpa_utils.errors import OwpaError
from owpa_utils.files import replacing
from owpa_utils.latent.compression import Compression
from owpa_utils.latent.device import device
from owpa_utils.latent.predictor import Predictor
from owpa_utils.latent.probe import Probe

FORMAT = 1
PREDICTOR, PROBE = "predictor.safetensors", "probe.safetensors"


def halved(model: nn.Module) -> dict[str, Tensor]:
    """Its weights in float16, which halves the file. Calibration runs on these."""
    return {name: value.cpu().half() for name, value in model.state_dict().items()}


def save(path: Path, tensors: dict[str, Tensor], record: dict[str, Any]) -> None:
    """`record` holds `grid`, `channels`, and whatever says how the weights were made."""
    with replacing(path) as scratch:
        metadata = {"owpa": json.dumps({"format": FORMAT, **record})}
        save_file({name: value.contiguous() for name, value in tensors.items()}, scratch, metadata)
        scratch.chmod(0o644)  # safetensors writes it private


def read_record(path: Path) -> dict[str, Any]:
    try:
        with safe_open(path, "pt") as file:
            record = json.loads((file.metadata() or {})["owpa"])
    except (OSError, SafetensorError, KeyError) as error:
        raise OwpaError(f"{path} is missing or damaged: `owpa train` writes it") from error
    if record["format"] > FORMAT:
        raise OwpaError(f"{path} was written by a later release: upgrade owpa-book")
    return record


def load_predictor(folder: Path) -> tuple[Compression, Predictor]:
    record, tensors = read_record(folder / PREDICTOR), load_file(folder / PREDICTOR)
    compression = Compression(tensors.pop("mean"), tensors.pop("axes")).to(device())
    predictor = Predictor(tuple(record["grid"]), record["channels"])
    freeze(predictor, tensors)
    return compression, predictor


def load_probe(folder: Path) -> Probe:
    record = read_record(folder / PROBE)
    probe = Probe(tuple(record["grid"]), record["channels"])
    freeze(probe, load_file(folder / PROBE))
    return probe


def freeze(model: nn.Module, tensors: dict[str, Any]) -> None:
    model.load_state_dict({name: torch.as_tensor(value) for name, value in tensors.items()})
    model.to(device()).eval().requires_grad_(False)
