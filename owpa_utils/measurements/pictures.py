"""Camera frames kept as small JPEGs, so that a chapter can show them without a renderer."""

import io

import numpy as np
import pandas as pd
from PIL import Image

from owpa_utils.latent.encoder import FRAME_SIZES
from owpa_utils.sim.cameras import CAMERAS, Cameras, Size
from owpa_utils.sim.kitchens import Kitchen

SIZE = FRAME_SIZES["dinov2"]  # the size that the default encoder receives


def to_jpeg(frame: np.ndarray, quality: int = 80) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(frame).save(buffer, "JPEG", quality=quality, optimize=True)
    return buffer.getvalue()


def from_jpeg(content: bytes) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(content)))


def photograph(
    kitchen: Kitchen, joints: np.ndarray, size: Size = SIZE, quality: int = 80
) -> pd.DataFrame:
    """A row for each pose `[N, 7]`, with a JPEG for each camera."""
    with Cameras(kitchen.sim, size) as cameras:
        rows = [[to_jpeg(frame, quality) for frame in cameras(pose)] for pose in joints]
    return pd.DataFrame(rows, columns=list(CAMERAS)).assign(seed=kitchen.seed)
