"""Kitchens, tasks, the arm's stepper, cameras, faults, archives and Gymnasium.

Lengths are metres in the robot's base frame: origin on the floor, x forward, y left, z up.
"""

import os
import sys
from pathlib import Path

# OpenGL reads its settings when MuJoCo is imported, so they come before all else.
BACKEND = os.environ.get("MUJOCO_GL", "").strip().lower() or (
    {"linux": "egl", "darwin": "cgl"}.get(sys.platform, "glfw")
)
if BACKEND in ("egl", "osmesa"):
    os.environ["PYOPENGL_PLATFORM"] = BACKEND  # MuJoCo refuses any other
# On frames this small, Mesa's own threads cost more than they save.
os.environ.setdefault("LP_NUM_THREADS", "0")
# libglvnd does not look for a driver in a conda environment.
if (_drivers := Path(sys.prefix, "share/glvnd/egl_vendor.d")).is_dir():
    _system = "/etc/glvnd/egl_vendor.d:/usr/share/glvnd/egl_vendor.d"
    _folders = os.environ.get("__EGL_VENDOR_LIBRARY_DIRS") or f"{_drivers}:{_system}"
    _missing = str(_drivers) not in _folders.split(":")
    os.environ["__EGL_VENDOR_LIBRARY_DIRS"] = _folders + f":{_drivers}" * _missing
