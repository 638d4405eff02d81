"""Renders a scene's cameras, without a screen, from any thread."""

import atexit
import ctypes
import importlib
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import cache
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np
lazy import mujoco
lazy from OpenGL import GL

from owpa_utils.errors import OwpaError
from owpa_utils.sim import BACKEND
from owpa_utils.sim.scene import VISUAL_GROUP

Size = tuple[int, int]  # height, width in pixels
KEPT = 3  # scenes whose meshes and textures stay on the renderer
_jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = SimpleQueue()
_starting, _owner = threading.Lock(), list[int]()  # the process whose thread renders
_uploaded: dict[tuple[Any, Size], Any] = {}


@cache
def shield_triton() -> None:
    """Mesa and PyTorch's triton each bring an LLVM, and triton crashes if it finds Mesa's first.

    Loaded this way, it keeps to its own, whichever of the two comes first.
    """
    if sys.platform == "linux" and (triton := importlib.util.find_spec("triton")):
        for library in Path(str(triton.origin)).parent.glob("_C/libtriton*.so"):
            ctypes.CDLL(library, os.RTLD_DEEPBIND)


def _submit[T](job: Callable[[], T]) -> Future[T]:
    """An OpenGL context belongs to one thread, so one thread does all the drawing."""
    if _owner and _owner != [os.getpid()]:
        raise OwpaError(
            "a forked process cannot use the renderer that its parent opened: start processes "
            'with multiprocessing.get_context("spawn"), or use threads'
        )
    with _starting:
        if not _owner:
            _owner.append(os.getpid())
            threading.Thread(target=_serve, name="renderer", daemon=True).start()
    _jobs.put((future := Future[T](), job))
    return future


def _serve() -> None:
    while True:
        future, job = _jobs.get()
        try:
            _context()
            future.set_result(job())
        except Exception as error:
            future.set_exception(error)


@cache
def _context() -> Any:
    shield_triton()
    try:
        context = importlib.import_module(f"mujoco.{BACKEND}").GLContext(64, 64)
        context.make_current()
    except Exception as error:
        raise OwpaError(
            f"cannot render with {BACKEND} ({type(error).__name__}): install the environment from "
            "environment.yml, or `apt install libegl1 libopengl0 libgl1-mesa-dri`, or set MUJOCO_GL"
        ) from error

    def close() -> None:
        while _uploaded:
            _uploaded.popitem()[1].free()
        context.free()

    # Left to the last moment, it fails noisily.
    atexit.register(lambda: _owner == [os.getpid()] and _submit(close).result())
    return context


def renderer_name() -> str:
    """The name of the OpenGL driver that draws the frames."""
    return _submit(lambda: str(GL.glGetString(GL.GL_RENDERER).decode())).result()


def render(
    model: mujoco.MjModel, poses: np.ndarray, cameras: Sequence[str], size: Size
) -> Future[np.ndarray]:
    """Upright uint8 RGB `[pose, camera, height, width, 3]`, of the poses `[pose, joint]`."""
    return _submit(lambda: _draw(model, poses, cameras, size))


def _draw(
    model: mujoco.MjModel, poses: np.ndarray, cameras: Sequence[str], size: Size
) -> np.ndarray:
    context, data = _upload(model, size), mujoco.MjData(model)
    scene, option, camera = (
        mujoco.MjvScene(model, maxgeom=model.ngeom + 10),
        mujoco.MjvOption(),
        mujoco.MjvCamera(),
    )
    scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
    option.geomgroup[:], option.sitegroup[:] = np.arange(6) == VISUAL_GROUP, 0
    camera.type, viewport = mujoco.mjtCamera.mjCAMERA_FIXED, mujoco.MjrRect(0, 0, size[1], size[0])
    mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
    frames = np.empty((len(poses), len(cameras), *size, 3), np.uint8)
    for pose, views in zip(poses, frames, strict=True):
        data.qpos[:] = pose
        for update in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_camlight):
            update(model, data)
        for name, frame in zip(cameras, views, strict=True):
            camera.fixedcamid = model.camera(name).id
            mujoco.mjv_updateScene(
                model, data, option, None, camera, mujoco.mjtCatBit.mjCAT_ALL, scene
            )
            mujoco.mjr_render(viewport, scene, context)
            mujoco.mjr_readPixels(frame, None, viewport, context)
    return frames[:, :, ::-1].copy()


def _upload(model: mujoco.MjModel, size: Size) -> mujoco.MjrContext:
    if (model, size) not in _uploaded:
        if len(_uploaded) == KEPT:
            _uploaded.pop(next(iter(_uploaded))).free()
        model.vis.global_.offheight, model.vis.global_.offwidth = size
        # Shadows and multisampling would take most of a software renderer's time.
        quality = model.vis.quality
        quality.offsamples = quality.shadowsize = 0
        quality.numslices, quality.numstacks, quality.numquads = 16, 6, 1
        model.vis.map.znear, model.vis.map.zfar = np.array([0.01, 20]) / model.stat.extent
        _uploaded[model, size] = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
    return _uploaded[model, size]
