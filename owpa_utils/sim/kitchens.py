"""A kitchen and its task, as a pure function of a seed and a source."""

import pkgutil
import threading
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
lazy import mujoco

from owpa_utils.errors import OwpaError, one_of, whole
from owpa_utils.files import sha256
from owpa_utils.sim.arrays import finite
from owpa_utils.sim.cameras import Size, render
from owpa_utils.sim.seeds import LARGEST, stream
from owpa_utils.sim.task import TASKS, State
lazy from owpa_utils.sim.scene import Scene
lazy from owpa_utils.sim.stepper import Simulator

BUILTIN = "builtin"
FRAME_SIZE = (168, 224)  # what the default encoder receives


def anchored(source: str | Path) -> str:
    """A folder's absolute path, since workers and later cells may have another working folder."""
    return BUILTIN if source == BUILTIN else str(Path(str(source)).expanduser().resolve())


def checked_size(size: Any) -> Size:
    if np.shape(size) != (2,):
        raise OwpaError(f"a frame's size is its height and width, not {size!r}")
    height, width = (whole("a frame's side", side, 1, 4096) for side in size)
    return height, width


class Kitchen:
    """A kitchen with the arm in it and a task to do, built when it is first used.

    `sim` is live: it starts at the task's start, and stays where it was last moved. `source` is
    "builtin" or a folder of archives. `shape` replaces the coffee machine, as with "plant".
    """

    def __init__(
        self, seed: int, source: str | Path = BUILTIN, shape: str | None = None, task: str = "reach"
    ) -> None:
        self.seed, self.shape = whole("a seed", seed, 0, LARGEST), shape
        self.kind, self.archive, self.source = one_of("task", task, TASKS), None, anchored(source)
        self.busy = threading.Lock()  # held during an episode
        if source != BUILTIN:
            self.archive = Path(self.source, f"{seed}.zip")
            if not self.archive.is_file():
                raise OwpaError(
                    f"no kitchen {self.archive}: use kitchens={BUILTIN}, or write it with "
                    f"`owpa import-scene FILE --seed {seed} --out {source} ...` or "
                    f"`owpa export-robocasa --python PATH --seed {seed} --out {source}`"
                )

    @cached_property
    def _built(self) -> tuple[Simulator, Any]:
        sim, task = pkgutil.resolve_name(TASKS[self.kind])(self.seed, self.archive, self.shape)
        sim.set_joints(task.start_joints)
        return sim, task

    @property
    def sim(self) -> Simulator:
        """The simulator, whose `move`, `snapshot` and `restore` drive the arm."""
        return self._built[0]

    @property
    def task(self) -> Any:
        """The `Task`. For reaching it also has `start`, `via`, `goal` and a free `route`."""
        return self._built[1]

    @property
    def scene(self) -> Scene:
        """The MuJoCo specification that the simulator was compiled from."""
        return self.sim.scene

    def reset(self) -> None:
        """Put everything back at the task's start."""
        self.sim.set_joints(self.task.start_joints)

    def rng(self, purpose: str, *index: int) -> np.random.Generator:
        """A random stream of this seed's own, so that one purpose never shifts another."""
        return stream(self.seed, purpose, *index)

    def frames(
        self, joints: Any = None, size: Size = FRAME_SIZE, cameras: int | None = None
    ) -> np.ndarray:
        """uint8 RGB `[..., camera, height, width, 3]`: now, or at the poses `[..., joint]`.

        `size` is height and width. `cameras=1` renders the side camera alone.
        """
        poses, names = self.poses(joints), list(self.task.cameras.values())
        if cameras is not None:
            names = names[: whole("cameras", cameras, 1, len(names))]
        height, width = checked_size(size)
        drawn = render(self.sim.model, poses.reshape(-1, poses.shape[-1]), names, (height, width))
        return drawn.result().reshape(*poses.shape[:-1], len(names), height, width, 3)

    def pixels(self, points: Any, size: Size = FRAME_SIZE) -> np.ndarray:
        """Where points `[..., 3]` lie in the fixed camera's frame: `[..., 2]`, right and down."""
        name = next(iter(self.task.cameras.values()))
        mujoco.mj_camlight(self.sim.model, self.sim.data)
        camera, angle = self.sim.data.camera(name), self.sim.model.camera(name).fovy[0]
        # A MuJoCo camera looks along its own -z, with y up.
        local = (finite("points", points, ..., 3) - camera.xpos) @ camera.xmat.reshape(3, 3)
        focal = size[0] / 2 / np.tan(np.radians(angle / 2))
        return np.array(size[::-1]) / 2 + focal * local[..., :2] / local[..., 2:] * [-1, 1]

    def state(self, joints: Any = None) -> State:
        """The simulator's truth `[...]`: now, or at the poses `[..., joint]`."""
        poses, saved, found = self.poses(joints), self.sim.snapshot(), []
        for pose in poses.reshape(-1, poses.shape[-1]):
            self.sim.set_joints(pose)
            found.append(self.task.state(self.sim))
        self.sim.restore(saved)
        return found[0].map(
            lambda *values: np.reshape(values, poses.shape[:-1] + np.shape(values[0])), *found[1:]
        )

    def poses(self, joints: Any = None) -> np.ndarray:
        """`joints` as an array `[..., joint]`, once checked; or the present pose."""
        if joints is None:
            return self.sim.joints
        poses = finite("poses", joints, ..., self.sim.model.nq)
        if not poses.size:
            raise OwpaError("give at least one pose")
        return poses

    @property
    def key(self) -> Any:
        """All that decides it, for the store."""
        content = self.archive and sha256(self.archive)
        return [self.seed, content, self.shape, self.kind, self._changes()]

    def _changes(self) -> tuple[Any, ...] | None:
        if "_built" not in vars(self):
            return None
        still = np.array_equal(self.sim.joints, self.task.start_joints) and not self.sim.data.time
        healthy = self.sim.fault.kind == "healthy"
        return None if still and healthy else (self.sim.fault, self.sim.snapshot())

    def __reduce__(self) -> tuple[Any, ...]:
        return Kitchen, (self.seed, self.source, self.shape, self.kind), self._changes()

    def __setstate__(self, changes: tuple[Any, ...]) -> None:
        self.sim.fault = changes[0]
        self.sim.restore(changes[1])

    def __repr__(self) -> str:
        return f"Kitchen({self.seed})"


def load_kitchen(
    seed: int, source: str | Path = BUILTIN, shape: str | None = None, task: str = "reach"
) -> Kitchen:
    """A `Kitchen`, built now."""
    kitchen = Kitchen(seed, source, shape, task)
    kitchen.reset()
    return kitchen
