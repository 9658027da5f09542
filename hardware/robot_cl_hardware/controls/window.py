"""A window that has real key-down and key-up events."""

import math
import os
import string
import sys
import time

from robot_cl.core import InputError
from robot_cl_hardware.controls import sdl
from robot_cl_hardware.controls.painter import Painter
from robot_cl_hardware.controls.panel import Panel

_SIZE = (860, 660)
_FRAME_S = 0.03
_TAP_S = 0.1
"""A key counts as down for at least this long, so that a tap between two ticks is not lost."""
_UNSEEN_DRIVERS = ("dummy", "offscreen", "evdev")
_PLACES = {
    **dict(enumerate([*string.ascii_lowercase, *"1234567890", "enter", "escape"], 4)),
    44: "space",
    **dict(enumerate(["right", "left", "down", "up"], 79)),
    **dict(enumerate(["enter", *"123456789"], 88)),  # The keypad.
}
"""Keys by SDL's scancode, which is their place whatever the layout, named as on a US keyboard."""


class Window:
    """A `Console`. Closing it is Escape, and losing the focus releases every key."""

    def __init__(self, must_be_seen: bool) -> None:
        if must_be_seen and not _has_display():
            raise InputError("There is no display.")
        pygame = self._pygame = sdl.load()
        try:
            pygame.display.init()
            if must_be_seen and pygame.display.get_driver() in _UNSEEN_DRIVERS:
                raise pygame.error("no display answers")
            pygame.display.set_caption("robot-cl")
            pygame.display.set_mode(_SIZE, pygame.RESIZABLE)
        except pygame.error as error:
            pygame.display.quit()
            raise InputError(f"A window cannot be opened ({error}).") from error
        pygame.key.stop_text_input()  # Or an input method may swallow held letters.
        self._painter = Painter(pygame)
        self._down: set[str] = set()
        self._struck_at: dict[str, float] = {}
        self._struck: list[str] = []
        self._drawn_at = -math.inf
        self._closed = False

    def held(self) -> set[str] | None:
        if self._closed:
            return None
        self._poll()
        now = time.monotonic()
        return self._down | {key for key, at in self._struck_at.items() if now - at < _TAP_S}

    def struck(self) -> list[str]:
        if not self._closed:
            self._poll()
        struck, self._struck = self._struck, []
        return struck

    def show(self, panel: Panel) -> None:
        if not self._closed and (now := time.monotonic()) - self._drawn_at >= _FRAME_S:
            self._drawn_at = now
            self._painter.paint(self._pygame.display.get_surface(), panel)
            self._pygame.display.flip()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._pygame.display.quit()

    def _poll(self) -> None:
        pygame = self._pygame
        for event in pygame.event.get():
            if event.type == pygame.QUIT:
                self._struck.append("escape")
            elif event.type == pygame.WINDOWFOCUSLOST:
                self._down, self._struck_at = set(), {}
            elif event.type == pygame.KEYUP:
                self._down.discard(_PLACES.get(event.scancode, ""))
            elif event.type == pygame.KEYDOWN and event.scancode in _PLACES:
                self._strike(_PLACES[event.scancode], event.mod)

    def _strike(self, key: str, modifiers: int) -> None:
        pygame = self._pygame
        if key == "c" and modifiers & pygame.KMOD_CTRL:
            self._struck.append("escape")
        elif key not in self._down and not modifiers & (pygame.KMOD_CTRL | pygame.KMOD_GUI):
            self._down.add(key)
            self._struck_at[key] = time.monotonic()
            self._struck.append(key)


def _has_display() -> bool:
    if sys.platform == "linux":
        return bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
    return "SSH_CONNECTION" not in os.environ
