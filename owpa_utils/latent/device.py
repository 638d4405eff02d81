"""Which processor runs the networks, in which precision, and on how much at a time."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import torch

from owpa_utils.errors import OwpaError

_full = ContextVar("full_precision", default=False)
lanes = ContextVar("lanes", default=1)  # cores on which one-threaded chunks may run side by side
CPU_BYTES = 2**25  # working memory of one chunk: more no longer fits a processor's cache


# A forked process would wait for ever on its parent's threads.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


@cache
def device() -> torch.device:
    """`OWPA_DEVICE` if set; else CUDA or MPS when present; else the CPU."""
    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    chosen = os.environ.get("OWPA_DEVICE") or next(name for name in present if present[name])
    if not present.get(chosen.partition(":")[0]):
        usable = ", ".join(name for name in present if present[name])
        raise OwpaError(f"OWPA_DEVICE is {chosen!r}, but this machine has only: {usable}")
    try:
        return torch.empty(0, device=chosen).device if ":" in chosen else torch.device(chosen)
    except RuntimeError as error:
        raise OwpaError(f"OWPA_DEVICE is {chosen!r}, which this machine lacks") from error


@cache
def fast_dtype() -> torch.dtype:
    """bfloat16 where the hardware has it; elsewhere it is emulated, and slower than float32."""
    if os.environ.get("OWPA_FLOAT32", "").strip().lower() not in ("", "0", "false"):
        return torch.float32
    if device().type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device().type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if native else torch.float32


def mixed_precision() -> torch.autocast:
    """A `with` block in which networks run in bfloat16, where the hardware has it."""
    enabled = fast_dtype() == torch.bfloat16 and not _full.get()
    return torch.autocast(device().type, torch.bfloat16, enabled=enabled)


@contextmanager
def full_precision() -> Iterator[None]:
    """Makes `mixed_precision` do nothing, to compare a result with its float32 value."""
    token = _full.set(True)
    try:
        yield
    finally:
        _full.reset(token)


def chunk_size(bytes_each: float) -> int:
    """How many items to process at once, given the working memory that each needs."""
    # Fixed, since a chunk size that varied with free memory would vary results.
    budget = CPU_BYTES if device().type == "cpu" else 2**30
    return max(1, int(budget // bytes_each))


@cache
def describe_device() -> str:
    """The processor's name and the precision used on it, for the record of a measurement."""
    if device().type == "cuda":
        name = torch.cuda.get_device_name(device())
    else:
        name = f"{torch.cpu.get_capabilities().get('cpu_name')} ({device().type})"
    return f"{name}, {str(fast_dtype()).removeprefix('torch.')}"
