"""Changes to what the cameras see that the probe was never trained on."""

import numpy as np

from owpa_utils.sim.cameras import Cameras, Size
from owpa_utils.sim.kitchens import Kitchen
from owpa_utils.sim.scene import CAMERA_NAMES
from owpa_utils.sim.seeds import stream
from owpa_utils.sim.workspace import directions

SHIFTS = {f"camera moved {cm} cm": cm / 100 for cm in (2, 5, 10)}
DISTURBANCES = ("none", *SHIFTS, "dim light", "occlusion")
DIM, SENSOR_NOISE = 0.3, 2.0  # share of the light left; noise in grey levels of 255
HIDDEN = 1 / 6  # share of the side image's width that a dark post hides


def disturbed_frames(kitchen: Kitchen, name: str, joints: np.ndarray, size: Size) -> np.ndarray:
    """Frames `[N, camera, height, width, 3]` of the poses `[N, 7]`."""
    rng, side = stream(kitchen.seed, "disturbance"), kitchen.sim.model.camera(CAMERA_NAMES["side"])
    original = side.pos.copy()
    side.pos += directions(rng) * SHIFTS.get(name, 0.0)
    try:
        with Cameras(kitchen.sim, size) as cameras:
            frames = np.array([cameras(pose) for pose in joints])
    finally:
        side.pos = original
    if name == "dim light":
        dimmed = DIM * frames + rng.normal(0, SENSOR_NOISE, frames.shape)
        frames = dimmed.clip(0, 255).astype(np.uint8)
    if name == "occlusion":
        for frame, left in zip(frames, rng.uniform(0.25, 0.75 - HIDDEN, len(frames)), strict=True):
            frame[0, :, int(left * size[1]) : int((left + HIDDEN) * size[1])] = 40
    return frames
