"""What every kitchen, generated or imported, hands to the stepper."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
lazy import mujoco

JOINTS = tuple(f"robot0_joint{i}" for i in range(1, 8))
HAND_SITE = "gripper0_right_grip_site"
OBSTACLE_BODY = "obstacle"
CAMERA_NAMES = {"side": "robot0_agentview_left", "wrist": "robot0_eye_in_hand"}
VISUAL_GROUP = 1
MOST_NAMES = 40  # of places, and of boxes: a writer is told every one


@dataclass(frozen=True)
class Box:
    """An axis-aligned box between two corners, each `[3]`, in metres."""

    low: np.ndarray
    high: np.ndarray

    @property
    def centre(self) -> np.ndarray:
        return (self.low + self.high) / 2

    @property
    def size(self) -> np.ndarray:
        return self.high - self.low


@dataclass(frozen=True)
class Scene:
    """A kitchen with the arm in it.

    The world frame of `spec` is the robot's base frame, its first joints are `JOINTS`, it has no
    actuators or sensors, and it uses the names above. `obstacle` bounds the obstacle's body.
    """

    spec: mujoco.MjSpec
    obstacle: Box
    base: tuple[float, ...] = (0, 0, 0, 0, 0, 0, 1)  # its place in the room: position, then xyzw
    # What an imported scene names, besides what its task does.
    places: Mapping[str, np.ndarray] = field(default_factory=dict)
    boxes: Mapping[str, Box] = field(default_factory=dict)
