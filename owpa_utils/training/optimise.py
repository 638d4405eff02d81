"""The training loop: seeded, in mixed precision where that is faster, and resumable."""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from tqdm import tqdm

from owpa_utils.errors import whole
from owpa_utils.files import replacing
from owpa_utils.latent.device import device, fast_dtype, mixed_precision

SAVE_EVERY = 60.0  # seconds
Losses = Callable[[float], dict[str, Tensor]]  # given the share of training done; they are summed


class _NativePrecision(TorchFunctionMode):
    """Muon always asks for bfloat16. Where that is emulated, it takes nine tenths of a step."""

    def __torch_function__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if kwargs and kwargs.get("dtype") is torch.bfloat16:
            kwargs = kwargs | {"dtype": fast_dtype()}
        return call(*args, **kwargs or {})


def optimise(
    model: nn.Module,
    losses: Losses,
    steps: int,
    checkpoint: Path | None = None,
    rate: float = 3e-3,
    memory: dict[str, Tensor] | None = None,
) -> None:
    """`memory` holds any tensors that `losses` updates, so that they are saved with the rest."""
    whole("steps", steps, 1, 10**9)
    model.to(device()).train()
    # Muon learns hidden matrices in far fewer steps than Adam. Its cost grows with their size.
    hidden = [
        p for p in model.parameters() if p.ndim == 2 and 24 <= min(p.shape) <= max(p.shape) < 999
    ]
    others = [p for p in model.parameters() if all(p is not matrix for matrix in hidden)]
    optimisers = [
        torch.optim.Muon(hidden, rate, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, rate, betas=(0.9, 0.98), weight_decay=0.01, fused=True),
    ]
    live = {f"model.{name}": value for name, value in model.state_dict().items()} | (memory or {})
    first = _resume(checkpoint, live, optimisers) if checkpoint and checkpoint.exists() else 0

    saved, average = time.monotonic(), dict[str, Tensor]()
    name = type(model).__name__.lower()
    bar = tqdm(range(first, steps), name, steps, initial=first, file=sys.stderr, mininterval=10)
    for step in bar:
        torch.manual_seed(step)  # a resumed run then draws the same batches
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate * min(
                (step + 1) / 50, 1, 1.4 * (1 - step / steps)
            )
            optimiser.zero_grad()
        with mixed_precision():
            terms = losses(step / steps)
        torch.stack(list(terms.values())).sum().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        with _NativePrecision():
            for optimiser in optimisers:
                optimiser.step()
        average = {k: average.get(k, v).detach().lerp(v.detach(), 0.02) for k, v in terms.items()}
        if step % 50 == 0:
            bar.set_postfix({key: f"{value:.3f}" for key, value in average.items()}, refresh=False)
        if checkpoint and time.monotonic() - saved > SAVE_EVERY:
            _save(checkpoint, live | {"step": torch.tensor(step + 1)}, optimisers)
            saved = time.monotonic()
    model.eval()


def _save(path: Path, tensors: dict[str, Tensor], optimisers: list[torch.optim.Optimizer]) -> None:
    for number, optimiser in enumerate(optimisers):
        for index, state in optimiser.state_dict()["state"].items():
            tensors |= {f"{number}/{index}/{key}": value for key, value in state.items()}
    with replacing(path) as scratch:
        save_file({name: value.contiguous() for name, value in tensors.items()}, scratch)


def _resume(path: Path, live: dict[str, Tensor], optimisers: list[torch.optim.Optimizer]) -> int:
    tensors = load_file(path)
    for name, value in live.items():
        value.copy_(tensors.pop(name))
    step = int(tensors.pop("step"))
    states = [optimiser.state_dict() for optimiser in optimisers]
    for name, value in tensors.items():
        number, index, key = name.split("/")
        states[int(number)]["state"].setdefault(int(index), {})[key] = value
    for optimiser, state in zip(optimisers, states, strict=True):
        optimiser.load_state_dict(state)
    return step
