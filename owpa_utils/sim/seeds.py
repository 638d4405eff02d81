"""Kitchen seeds: how they are typed, which group they belong to, and their random streams."""

import re
import zlib
from numbers import Integral
from typing import Literal

import numpy as np

from owpa_utils.errors import OwpaError

Group = Literal["training", "validation", "unseen"]
TRAINING = range(10_000, 90_000)
VALIDATION = range(90_000, 100_000)
LARGEST = 2**32 - 1
MOST = 10_000


def group_of(seed: int) -> Group:
    return "training" if seed in TRAINING else "validation" if seed in VALIDATION else "unseen"


def stream(seed: int, purpose: str, *index: int) -> np.random.Generator:
    """A generator for one purpose, so that drawing more for one never shifts another."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), *index])


def parse_seeds(value: object) -> list[int]:
    """Read `4`, `[0, 1]`, `"0,1,4"` or `"100-149"` as distinct seeds, in the order given."""
    if isinstance(value, Integral | str):
        text = str(value)
    elif isinstance(value, list | tuple | range | np.ndarray):
        text = ",".join(str(item) for item in value[: MOST + 1])
    else:
        text = repr(value)
    advice = f"give whole numbers from 0 to {LARGEST}, such as 4, 0,1,4 or 100-149"
    items = re.sub(r"\s*[-–]\s*", "-", text.strip().strip("[]()")).replace(",", " ").split()
    seeds: dict[int, None] = {}
    for item in items or [""]:
        # No leading zeros: "10,000" must not become kitchens 10 and 0.
        match = re.fullmatch(r"(0|[1-9][0-9]{0,9})(?:-(0|[1-9][0-9]{0,9}))?", item)
        if not match or not int(match[1]) <= int(match[2] or match[1]) <= LARGEST:
            raise OwpaError(f"bad seed {item[:40]!r}: {advice}")
        span = range(int(match[1]), int(match[2] or match[1]) + 1)
        seeds.update(dict.fromkeys(span[: MOST + 1]))
        if len(seeds) > MOST:
            raise OwpaError(f"too many seeds: one run takes at most {MOST}")
    return list(seeds)
