"""Renders the side and wrist cameras, without a screen."""

import atexit
import os
import sys
from functools import cache
from typing import Any

import mujoco
import numpy as np

from owpa_utils.errors import OwpaError
from owpa_utils.sim.scene import CAMERA_NAMES, VISUAL_GROUP
from owpa_utils.sim.stepper import Simulator

CAMERAS = tuple(CAMERA_NAMES)
Size = tuple[int, int]  # height, width in pixels


@cache
def _gl_context() -> Any:
    """One OpenGL context a process, opened at the first frame so that importing needs none."""
    chosen = os.environ.get("MUJOCO_GL", "").strip().lower()
    backend = chosen or {"linux": "egl", "darwin": "cgl"}.get(sys.platform, "glfw")
    try:
        context = __import__(f"mujoco.{backend}", fromlist=["GLContext"]).GLContext(64, 64)
        context.make_current()
    except Exception as error:
        raise OwpaError(
            f"cannot render with {backend} ({type(error).__name__}): install the environment from "
            "environment.yml, or `apt install libegl1 libopengl0 libgl1-mesa-dri`, or set MUJOCO_GL"
        ) from error
    atexit.register(context.free)  # left to the last moment, it fails noisily
    return context


def renderer_name() -> str:
    _gl_context()
    from OpenGL import GL

    return str(GL.glGetString(GL.GL_RENDERER).decode())


class Cameras:
    """Use in a `with` block: it holds the kitchen's meshes and textures on the renderer."""

    def __init__(self, sim: Simulator, size: Size) -> None:
        self._sim, self._size, model = sim, size, sim.model
        _gl_context().make_current()
        model.vis.global_.offheight, model.vis.global_.offwidth = size
        # Shadows and multisampling would take most of a software renderer's time.
        model.vis.quality.offsamples = model.vis.quality.shadowsize = 0
        model.vis.quality.numslices, model.vis.quality.numstacks = 16, 6
        model.vis.quality.numquads = 1
        model.vis.map.znear, model.vis.map.zfar = np.array([0.01, 20]) / model.stat.extent
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        self._scene = mujoco.MjvScene(model, maxgeom=model.ngeom + 10)
        self._scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
        self._option = mujoco.MjvOption()
        self._option.geomgroup[:] = np.arange(6) == VISUAL_GROUP
        self._option.sitegroup[:] = 0
        self._camera = mujoco.MjvCamera()
        self._camera.type = mujoco.mjtCamera.mjCAMERA_FIXED

    def __enter__(self) -> Cameras:
        return self

    def __exit__(self, *_: object) -> None:
        self._context.free()

    def __call__(self, joints: np.ndarray | None = None, wrist: bool = True) -> np.ndarray:
        """Upright uint8 RGB `[camera, height, width, 3]`: now, or with the arm at `joints`."""
        model, data = self._sim.model, self._sim.data
        state = self._sim.snapshot()
        if joints is not None:
            self._sim.set_joints(joints)
        mujoco.mj_camlight(model, data)
        frames = np.empty((1 + wrist, *self._size, 3), np.uint8)
        viewport = mujoco.MjrRect(0, 0, self._size[1], self._size[0])
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        for frame, name in zip(frames, CAMERA_NAMES.values(), strict=False):
            self._camera.fixedcamid = model.camera(name).id
            mujoco.mjv_updateScene(
                model,
                data,
                self._option,
                None,
                self._camera,
                mujoco.mjtCatBit.mjCAT_ALL,
                self._scene,
            )
            mujoco.mjr_render(viewport, self._scene, self._context)
            mujoco.mjr_readPixels(frame, None, viewport, self._context)
        self._sim.restore(state)
        return frames[:, ::-1].copy()
