"""Loads pygame so that it leaves the process's output, signals and OpenGL context alone."""

import importlib
import os
import sys
import warnings
from typing import Any

from robot_cl.core import InputError


def load(module: str = "pygame") -> Any:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")  # It would spoil the JSON on stdout.
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
    os.environ.setdefault("SDL_JOYSTICK_ALLOW_BACKGROUND_EVENTS", "1")
    if sys.platform == "linux":
        # Or SDL draws through OpenGL, in a thread where the simulator's context is current.
        os.environ.setdefault("SDL_FRAMEBUFFER_ACCELERATION", "0")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "pkg_resources is deprecated")
            return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"pygame cannot be loaded ({error}). Run: pip install pygame") from error
