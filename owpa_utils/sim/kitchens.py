"""A kitchen and its task, as a pure function of a seed and a source."""

from dataclasses import dataclass, replace
from pathlib import Path

from owpa_utils.errors import OwpaError
from owpa_utils.seeds import group_of, stream
from owpa_utils.sim.furnish import furnish
from owpa_utils.sim.layout import draw_layout, draw_overhead
from owpa_utils.sim.stepper import Simulator
from owpa_utils.sim.task import Task, sample_task

BUILTIN = "builtin"


@dataclass(frozen=True, eq=False)
class Kitchen:
    """`sim` is live: it starts at the task's start, and stays where it was last moved."""

    seed: int
    sim: Simulator
    task: Task
    overhead: str = "unknown"
    shape: str = "imported"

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
        sim = Simulator(furnish(layout, group_of(seed), stream(seed, "looks")))
        if task := sample_task(sim, stream(seed, "task", attempt), tries=12):
            return Kitchen(seed, sim, task, overhead, layout.shape)
    raise OwpaError(f"kitchen {seed} has no solvable layout")
