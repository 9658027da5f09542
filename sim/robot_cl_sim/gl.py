"""Finds an OpenGL back end that works without a screen."""

import ctypes
import functools
import importlib
import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from robot_cl.core import InputError

_LIBRARIES = {"egl": ("libEGL.so.1",), "osmesa": ("libOSMesa.so.8", "libOSMesa.so.6")}
_HINT = (
    "On Debian or Ubuntu, run: sudo apt install libegl1 libgl1 libgl1-mesa-dri (or libosmesa6). "
    "Leave MUJOCO_GL unset to have the back end chosen for you. "
    "To simulate without cameras, pass robot.cameras=[]."
)


def import_mujoco() -> None:
    """Imports MuJoCo, which fails obscurely when MUJOCO_GL names a library that is missing."""
    try:
        importlib.import_module("mujoco")
    except Exception as error:
        if not (chosen := os.environ.get("MUJOCO_GL")):
            raise
        raise InputError(
            f"MuJoCo cannot load the OpenGL library for MUJOCO_GL={chosen} ({error}).\n{_HINT}"
        ) from error


@functools.cache
def backend() -> str:
    """Returns MUJOCO_GL if it is set, else the best back end on this machine."""
    chosen = os.environ.get("MUJOCO_GL", "").strip().lower()
    if chosen not in ("", "enable", "enabled", "on", "true", "1"):
        return "glfw" if chosen in ("glx", "wgl") else chosen
    if sys.platform != "linux":
        return "cgl" if sys.platform == "darwin" else "glfw"
    candidates = [name for name, files in _LIBRARIES.items() if any(map(_loads, files))]
    if os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        candidates.append("glfw")
    if not candidates:
        raise InputError(
            f"Cameras need an OpenGL library, but EGL and OSMesa are missing.\n{_HINT}"
        )
    return next((name for name in candidates[:-1] if _works(name)), candidates[-1])


@functools.cache
def context() -> Any:
    """Returns the process's one GL context."""
    name = backend()
    # Handing images this small to Mesa's rasteriser threads costs more than it saves, and
    # rollouts already keep every core busy.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    try:
        base = importlib.import_module(f"mujoco.{name}").GLContext
        # The context lives as long as the process, so it needs no finaliser. MuJoCo's own prints
        # a traceback if the context did not start.
        created = type("GLContext", (base,), {"__del__": lambda self: None})(1, 1)
        created.make_current()
    except Exception as error:
        raise InputError(
            f"The OpenGL back end {name!r} does not start ({str(error).strip()}).\n{_HINT}"
        ) from error
    return created


def make_current() -> None:
    """Makes our GL context current, because other code in the process may have its own."""
    if not _current_check()():
        context().make_current()


@functools.cache
def _current_check() -> Callable[[], bool]:
    """Returns a test of whether our context is current, which is ten times cheaper to ask."""
    if backend() != "egl":
        return lambda: False
    context().make_current()
    current = ctypes.CDLL(_LIBRARIES["egl"][0]).eglGetCurrentContext
    current.restype = ctypes.c_void_p
    ours = current()
    return lambda: bool(current() == ours)


def describe() -> str:
    make_current()
    opengl = importlib.import_module("OpenGL.GL")
    return f"{backend()} on {opengl.glGetString(opengl.GL_RENDERER).decode()}"


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def _works(name: str) -> bool:
    """Tries a back end in a child process: PyOpenGL binds to the first one it is given."""
    probe = f"from mujoco.{name} import GLContext; GLContext(1, 1).make_current()"
    return subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode == 0
