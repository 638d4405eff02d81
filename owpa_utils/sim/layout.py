"""The measurements of a generated kitchen that matter to the arm."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from owpa_utils.sim.obstacles import MACHINES
from owpa_utils.sim.scene import Box
from owpa_utils.sim.seeds import Group

Overhead = Literal["none", "shelf", "cabinet"]


@dataclass(frozen=True)
class Layout:
    counter_height: float
    counter_front: float  # x
    wall: float  # x
    shape: str
    machine_front: np.ndarray  # [2]: x and y of the middle of the machine's front edge
    machine_size: np.ndarray  # [3]: depth, width, height
    machine_yaw: float  # rad
    overhead: Overhead
    overhead_front: float  # x
    overhead_height: float  # z of its underside
    cartons: tuple[Box, ...]  # on the counter's front edge, between the robot and the hand


def draw_overhead(rng: np.random.Generator) -> Overhead:
    kinds: tuple[Overhead, ...] = ("none", "shelf", "cabinet")
    return kinds[rng.choice(3, p=[0.55, 0.25, 0.20])]


def draw_layout(rng: np.random.Generator, group: Group, overhead: Overhead) -> Layout:
    """Under a shelf or cabinet the hand has little room to rise, and the way is mostly round the
    machine's front. In the open, cartons often keep it from pulling back, and the way is over.
    Without both, one blind route would solve every task.
    """
    covered = overhead != "none"
    front = rng.uniform(0.30, 0.47) if covered else rng.uniform(0.20, 0.40)
    height = rng.uniform(0.22, 0.40)
    size = np.array([rng.uniform(0.20, 0.32), rng.uniform(0.12, 0.22), height])
    counter_front, counter_height = rng.uniform(0.13, 0.195), rng.uniform(0.88, 0.95)
    cartons = []
    for side in (-1, 1):
        if not covered and rng.random() < 0.7:
            low = np.array([counter_front + 0.005, side * rng.uniform(0.22, 0.3), counter_height])
            extent = rng.uniform([0.05, 0.15, 0.26], [0.07, 0.2, 0.34])
            low[1] -= extent[1] / 2
            cartons.append(Box(low, low + extent))
    return Layout(
        counter_height=counter_height,
        counter_front=counter_front,
        wall=max(counter_front + rng.uniform(0.62, 0.70), front + size[0] + 0.04),
        shape=str(rng.choice(MACHINES[group])),
        machine_front=np.array([front, rng.uniform(-0.06, 0.06)]),
        machine_size=size,
        machine_yaw=rng.uniform(-0.15, 0.15),
        overhead=overhead,
        overhead_front=rng.uniform(0.06, 0.22),
        overhead_height=rng.uniform(1.45, 1.56),
        cartons=tuple(cartons),
    )


def mistaken(layout: Layout, about: str, rng: np.random.Generator) -> Layout:
    """The layout with the machine's "shape" one from training, or its "size" a little off."""
    if about == "shape":
        others = [shape for shape in MACHINES["training"] if shape != layout.shape]
        return replace(layout, shape=str(rng.choice(others)))
    front, size = np.split(rng.normal(0, 0.01, 5), [2])
    return replace(
        layout, machine_front=layout.machine_front + front, machine_size=layout.machine_size + size
    )
