"""Reads a game controller by SDL's mapping, which names its parts as on an Xbox pad."""

import contextlib
from typing import Any, NamedTuple

from robot_cl.core import InputError
from robot_cl_hardware.controls import sdl

# In SDL's order.
_AXES = ("left_x", "left_y", "right_x", "right_y", "left_trigger", "right_trigger")
_BUTTONS = (
    *("A", "B", "X", "Y", "Back", "Guide", "Start", "LS", "RS", "LB", "RB"),
    *("up", "down", "left", "right"),
)


class Reading(NamedTuple):
    axes: dict[str, float]
    """From -1 to 1, with right and down positive. Triggers rest at 0."""
    buttons: frozenset[str]


class Pad:
    """The first controller that is plugged in. It needs no display."""

    def __init__(self) -> None:
        self._error = sdl.load().error
        self._sdl = sdl.load("pygame._sdl2.controller")
        self._sdl.init()
        self._sdl.set_eventstate(False)
        self._controller: Any = None
        if self.read() is None:
            unmapped = self._sdl.get_count()
            self.close()
            raise InputError(
                "A joystick is plugged in, but SDL does not know its layout. Give its mapping in "
                "SDL_GAMECONTROLLERCONFIG, or use teacher=keyboard."
                if unmapped
                else "No gamepad was found. Plug one in, and on Linux check that you may read "
                "/dev/input/event* (the group `input`). Or use teacher=keyboard."
            )

    def read(self) -> Reading | None:
        """Returns None while it is unplugged."""
        if not self._sdl.get_init():
            return None
        self._sdl.update()
        if self._controller is not None and not self._controller.attached():
            self._release()
            return None
        self._controller = pad = self._controller or self._open()
        if pad is None:
            return None
        return Reading(
            {name: max(pad.get_axis(i) / 32767, -1.0) for i, name in enumerate(_AXES)},
            frozenset(name for i, name in enumerate(_BUTTONS) if pad.get_button(i)),
        )

    def close(self) -> None:
        self._release()
        self._sdl.quit()

    def _open(self) -> Any:
        for index in filter(self._sdl.is_controller, range(self._sdl.get_count())):
            with contextlib.suppress(self._error):  # It may be gone again.
                return self._sdl.Controller(index)
        return None

    def _release(self) -> None:
        if self._controller is not None:
            self._controller.quit()
        self._controller = None
