"""A kitchen and its task, as a pure function of a seed and a source."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from owpa_utils.errors import OwpaError
from owpa_utils.sim.furnish import furnish
from owpa_utils.sim.layout import Layout, draw_layout, draw_overhead
from owpa_utils.sim.obstacles import MACHINES
from owpa_utils.sim.seeds import group_of, stream
from owpa_utils.sim.stepper import Simulator
from owpa_utils.sim.task import Task, sample_task

BUILTIN = "builtin"


@dataclass(frozen=True, eq=False)
class Kitchen:
    """`sim` is live: it starts at the task's start, and stays where it was last moved."""

    seed: int
    sim: Simulator
    task: Task
    layout: Layout | None = None  # of a generated kitchen

    @property
    def overhead(self) -> str:
        return self.layout.overhead if self.layout else "unknown"

    @property
    def shape(self) -> str:
        return self.layout.shape if self.layout else "imported"

    def reset(self) -> None:
        self.sim.set_joints(self.task.start_joints)


def archive_path(source: str, seed: int) -> Path:
    path = Path(source).expanduser() / f"{seed}.zip"
    if not path.is_file():
        raise OwpaError(
            f"no kitchen {path}: use kitchens={BUILTIN}, or write it with "
            f"`owpa export-robocasa --python PATH --seed {seed} --out {source}`"
        )
    return path


def load_kitchen(seed: int, source: str = BUILTIN, shape: str | None = None) -> Kitchen:
    """`source` is "builtin" or a folder of exports. `shape` replaces the coffee machine."""
    if source != BUILTIN:
        from owpa_utils.sim.archive import load

        sim = Simulator(load(archive_path(source, seed)))
        # A real machine can be too wide for the hand to clear it within the paper's 0.50 m.
        for longest in (0.50, 0.70):
            if task := sample_task(sim, stream(seed, "task"), 400, longest):
                return Kitchen(seed, sim, task)
        raise OwpaError(f"kitchen {seed} in {source} has no contact-free route round its obstacle")

    # Drawn once, so that redrawing an unsolvable layout cannot favour the open kitchens.
    overhead = draw_overhead(stream(seed, "overhead"))
    for attempt in range(200):
        layout = draw_layout(stream(seed, "layout", attempt), group_of(seed), overhead)
        layout = replace(layout, shape=shape or layout.shape)
        sim = _build(seed, layout)
        if task := sample_task(sim, stream(seed, "task", attempt), tries=12):
            return Kitchen(seed, sim, task, layout)
    raise OwpaError(f"kitchen {seed} has no solvable layout")


def lookalike(kitchen: Kitchen, change: str) -> Kitchen:
    """The same room and task, with the machine's "shape" swapped for one from training, or its
    "size" and place each off by about a centimetre.
    """
    layout, rng = kitchen.layout, stream(kitchen.seed, "lookalike")
    if layout is None:
        raise OwpaError("only a generated kitchen has a machine that can be changed")
    if change == "shape":
        others = [shape for shape in MACHINES["training"] if shape != layout.shape]
        layout = replace(layout, shape=str(rng.choice(others)))
    else:
        front, size = np.split(rng.normal(0, 0.01, 5), [2])
        layout = replace(
            layout,
            machine_front=layout.machine_front + front,
            machine_size=layout.machine_size + size,
        )
    return replace(kitchen, sim=_build(kitchen.seed, layout), layout=layout)


def _build(seed: int, layout: Layout) -> Simulator:
    return Simulator(furnish(layout, group_of(seed), stream(seed, "looks")))
