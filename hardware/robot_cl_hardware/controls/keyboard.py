"""A keyboard as `Controls`."""

from collections.abc import Sequence

from robot_cl.core import Motion, Press, Status
from robot_cl_hardware.controls.console import open_console
from robot_cl_hardware.controls.keys import motion_of, press_of, works
from robot_cl_hardware.controls.panel import Legend, panel_of

_MOTIONS = (
    "W/S ahead/back",
    "A/D left/right",
    "E/Q up/down",
    "C/O close/open",
    "J/L turn",
    "I/K tilt",
)


class Keyboard:
    """Opens a window where there is a display, and otherwise uses the terminal.

    Args:
        screen: "auto", "window" or "terminal".
        moves: False offers only the buttons, for a person who has a leader arm.
    """

    def __init__(self, *, screen: str = "auto", moves: bool = True) -> None:
        self._console = open_console(screen)
        self._moves = moves
        self._status: Status | None = None
        self._presses: list[Press] = []

    def motion(self) -> Motion | None:
        held = self._console.held()
        return None if held is None else motion_of(held if self._moves else ())

    def presses(self) -> list[Press]:
        self._collect()
        presses, self._presses = self._presses, []
        return [press for press in presses if works(press.button, self._status)]

    def show(self, status: Status) -> None:
        self._collect()  # A key means what it meant when it was struck.
        self._status = status
        self._console.show(panel_of(status, self._legend()))

    def close(self) -> None:
        self._console.close()

    def _collect(self) -> None:
        self._presses += [press for key in self._struck() if (press := press_of(key, self._status))]

    def _struck(self) -> Sequence[str]:
        return self._console.struck()

    def _legend(self) -> Legend:
        return Legend({}, _MOTIONS if self._moves else ())
