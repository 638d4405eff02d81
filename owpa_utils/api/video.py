"""Frames to a video that any browser plays."""

import io
from collections.abc import Sequence

import av
import numpy as np


def to_webm(frames: Sequence[np.ndarray], rate: int) -> bytes:
    """From RGB uint8 frames `[height, width, 3]`, at `rate` frames a second."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="webm") as container:
        stream = container.add_stream("libvpx-vp9", rate, {"crf": "38", "cpu-used": "5"})
        stream.height, stream.width, stream.bit_rate = *frames[0].shape[:2], 0
        for frame in frames:
            picture = av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), format="rgb24")
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
    return buffer.getvalue()
