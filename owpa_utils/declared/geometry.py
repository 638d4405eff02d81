"""Typed points, lengths and boxes, and the scene as a writer or planner is told it."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field
lazy import torch

from owpa_utils.errors import having
from owpa_utils.sim.kitchens import Kitchen

METRES = {"mm": 0.001, "cm": 0.01, "m": 1.0, "in": 0.0254}
# The gripper's box around the grip site, at the orientation that the arm holds.
HAND_LOW, HAND_HIGH = np.array([-0.06, -0.105, -0.015]), np.array([0.025, 0.105, 0.10])
Coordinate = Annotated[float, Field(ge=-10, le=10)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Point(Strict):
    """Metres in the robot's base frame: x forward, y left, z up from the floor."""

    x: Coordinate
    y: Coordinate
    z: Coordinate

    @classmethod
    def of(cls, xyz: np.ndarray, decimals: int = 4) -> Point:
        x, y, z = np.round(xyz, decimals).tolist()
        return cls(x=x, y=y, z=z)

    @property
    def array(self) -> np.ndarray:
        return np.array([self.x, self.y, self.z])


class Length(Strict):
    """A length in the instruction's own unit. The engine converts it, not the writer."""

    value: Annotated[float, Field(ge=0, le=10_000)]
    unit: Literal["mm", "cm", "m", "in"]

    @property
    def metres(self) -> float:
        return self.value * METRES[self.unit]


class Extent(Strict):
    low: Point
    high: Point

    def swept(self) -> tuple[np.ndarray, np.ndarray]:
        """The box of hand positions at which the gripper overlaps this one."""
        return self.low.array - HAND_HIGH, self.high.array - HAND_LOW


class SceneFacts(Strict):
    """The first scene: where the hand is, and named places, objects and regions."""

    hand: Point
    places: dict[str, Point]
    objects: dict[str, Extent] = {}
    regions: dict[str, Extent] = {}

    def describe(self) -> str:
        """As the lines of text that a writer is given."""

        def text(point: Point) -> str:
            return f"x={point.x:.2f} y={point.y:.2f} z={point.z:.2f}"

        lines = [f"hand: {text(self.hand)}"]
        lines += [f"place {name}: {text(point)}" for name, point in self.places.items()]
        for kind, boxes in (("object", self.objects), ("region", self.regions)):
            lines += [f"{kind} {n}: from {text(b.low)} to {text(b.high)}" for n, b in boxes.items()]
        return "\n".join(lines)


def scene_facts(kitchen: Kitchen, decimals: int = 4) -> SceneFacts:
    """The true first scene, with its objects' boxes. A planner that is given it is privileged."""
    task = having("the kitchen", kitchen, "task").task
    return SceneFacts(
        hand=Point.of(kitchen.state(task.start_joints).hand, decimals),
        places={name: Point.of(place, decimals) for name, place in task.places().items()},
        objects={
            name: Extent(low=Point.of(box.low, decimals), high=Point.of(box.high, decimals))
            for name, box in task.boxes(kitchen.sim).items()
        },
    )


def box_distance(points: Any, low: np.ndarray, high: np.ndarray) -> Any:
    """Signed distance `[...]` from a tensor of points `[..., 3]` to a box; negative inside it."""
    beyond = torch.maximum(points.new_tensor(low) - points, points - points.new_tensor(high))
    outside = torch.linalg.vector_norm(beyond.clamp_min(0), dim=-1)
    return outside + beyond.amax(-1).clamp_max(0)
