"""Surface textures. Each group of seeds has patterns and photographs that no other group has."""

from collections.abc import Callable
from functools import cache

import numpy as np
from PIL import Image

from owpa_utils.sim.panda import robosuite_assets
from owpa_utils.sim.seeds import Group

SIZE = 128
_U, _V = np.meshgrid(*[np.arange(SIZE) / SIZE] * 2)
Rng = np.random.Generator


def _noise(rng: Rng, across: float, down: float) -> np.ndarray:
    """Smooth, tiling noise of unit variance, with about so many ripples across and down."""
    frequency = np.fft.fftfreq(SIZE, 1 / SIZE)
    weight = np.exp(-((frequency / across) ** 2) - (frequency[:, None] / down) ** 2)
    noise = np.fft.ifft2(np.fft.fft2(rng.normal(size=(SIZE, SIZE))) * weight).real
    return (noise - noise.mean()) / noise.std()


def _joints(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    return np.maximum(u % 1 < 0.08, v % 1 < 0.08)


# Each gives `[SIZE, SIZE]` weights from 0 (first colour) to 1 (second), with `n` repeats.
PATTERNS: dict[str, Callable[[Rng, int], np.ndarray]] = {
    "plain": lambda rng, n: 0.1 + 0.03 * _noise(rng, 30, 30),
    "tiles": lambda rng, n: _joints(n * _U, n * _V),
    "checks": lambda rng, n: (np.floor(n * _U) + np.floor(n * _V)) % 2 * 0.6,
    "stripes": lambda rng, n: (n * _U % 1 < rng.uniform(0.1, 0.5)) * 0.6,
    "grain": lambda rng, n: 0.4 + 0.25 * _noise(rng, 6 * n, 1.5),
    "clouds": lambda rng, n: 0.4 + 0.25 * _noise(rng, n, n),
    "speckle": lambda rng, n: 0.3 + 0.35 * _noise(rng, 10 * n, 10 * n),
    "dots": lambda rng, n: np.hypot(n * _U % 1 - 0.5, n * _V % 1 - 0.5) < 0.2,
    "diamonds": lambda rng, n: _joints(n * (_U + _V) / 2, n * (_U - _V) / 2),
    "terrazzo": lambda rng, n: _noise(rng, 3 * n, 3 * n) > 1.0,
    "marble": lambda rng, n: np.exp(-6 * np.abs(_noise(rng, n / 2, n) + 0.2 * _noise(rng, 20, 20))),
    "subway": lambda rng, n: _joints(n / 2 * _U + np.floor(n * _V) / 2, n * _V),
    "chevron": lambda rng, n: ((n * _V + np.abs(n * _U % 2 - 1)) % 1 < 0.5) * 0.45,
}

# Names that are not patterns are robosuite's texture photographs.
TEXTURES: dict[Group, tuple[str, ...]] = {
    "training": (
        *("plain", "tiles", "checks", "stripes", "grain", "clouds", "speckle", "dots"),
        *("blue-wood", "dark-wood", "red-wood", "wood-tiles", "brass-ambra", "clay", "dirt"),
        *("gray-felt", "gray-plaster", "pink-plaster", "steel-scratched", "white-bricks"),
    ),
    "validation": (
        "diamonds",
        "terrazzo",
        "green-wood",
        "gray-woodgrain",
        "yellow-plaster",
        "metal",
    ),
    "unseen": (
        *("marble", "subway", "chevron", "light-wood", "wood-varnished-panels", "cream-plaster"),
        *("light-gray-floor-tile", "steel-brushed", "white-plaster"),
    ),
}


@cache
def _photograph(name: str) -> np.ndarray:
    with Image.open(robosuite_assets() / "textures" / f"{name}.png") as image:
        return np.asarray(image.convert("RGB").resize((SIZE, SIZE))) / 255


def texture(name: str, colour: np.ndarray, rng: Rng) -> np.ndarray:
    """An RGB image `[SIZE, SIZE, 3]` of uint8, painted or tinted with `colour` (0 to 1)."""
    if name in PATTERNS:
        weight = np.clip(PATTERNS[name](rng, int(rng.choice([4, 6, 8]))), 0, 1)[..., None]
        contrast = colour * rng.uniform(0.35, 0.8) if colour.mean() > 0.45 else colour + 0.3
        image = colour + weight * (contrast - colour)
    else:
        image = _photograph(name) * (0.55 + 0.6 * colour)
    return (255 * np.clip(image, 0, 1)).astype(np.uint8)
