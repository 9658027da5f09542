"""Chooses where keys are read and the status is shown."""

import sys
from collections.abc import Collection, Sequence
from typing import Protocol

from robot_cl.core import InputError, unknown_name
from robot_cl_hardware.controls.panel import Panel
from robot_cl_hardware.controls.window import Window

_SCREENS = ("auto", "window", "terminal")


class Console(Protocol):
    """No method waits. Keys have names such as "w", "up" and "enter"."""

    def held(self) -> Collection[str] | None:
        """Returns None once it is gone."""

    def struck(self) -> Sequence[str]:
        """Returns the keys that went down since the last call, without repeats."""

    def show(self, panel: Panel) -> None: ...

    def close(self) -> None: ...


def open_console(screen: str) -> Console:
    if screen not in _SCREENS:
        raise unknown_name("teacher.controls.screen", str(screen), _SCREENS)
    problems = []
    if screen != "terminal":
        try:
            return Window(must_be_seen=screen == "auto")
        except InputError as error:
            problems.append(str(error))
    if screen != "window":
        if sys.platform != "win32" and sys.stdin is not None and sys.stdin.isatty():
            from robot_cl_hardware.controls.terminal import Terminal  # Windows has no termios.

            return Terminal()
        problems.append("Standard input is not a terminal.")
    raise InputError(
        f"The controls need a window or a terminal. {' '.join(problems)}\n"
        "Run this on a desktop or in a terminal (`ssh -t`, `docker run -it`), or use "
        "`robot-cl studio` from a browser."
    )
