"""Shows a panel in a terminal, from a thread, because a slow link makes writing wait."""

import contextlib
import os
import textwrap
import threading
from collections.abc import Sequence
from typing import TextIO

from robot_cl.core import Image
from robot_cl_hardware.controls.blocks import block_rows
from robot_cl_hardware.controls.panel import Panel

_FRAME_S = 0.15
_TEXT_ROWS = 5
_LOGGED_CLOCK_S = 10
"""Where each change prints a new line, the clock is rounded up to this many seconds."""
_LOG_ROWS = 2
_MAX_PICTURE_ROWS = 45
_SAVE, _RESTORE, _CLEAR_LINE = "\x1b7", "\x1b8", "\x1b[K"


class Printer:
    """Prints the text when it changes.

    With a simulator's view, the panel is pinned to the top of the screen and logs scroll below it.
    """

    def __init__(self, stream: TextIO) -> None:
        self._fd, self._encoding = stream.fileno(), stream.encoding or "ascii"
        self._draws = stream.isatty() and os.environ.get("TERM") != "dumb"
        self._panel: Panel | None = None
        self._rows: list[str] = []
        self._pinned: tuple[os.terminal_size, int] | None = None
        """The screen's size, and how many of its rows the panel has."""
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._work, name="terminal panel", daemon=True)
        self._thread.start()

    def show(self, panel: Panel) -> None:
        self._panel = panel

    def close(self) -> None:
        self._closed.set()
        self._thread.join(2)

    def _work(self) -> None:
        with contextlib.suppress(OSError):
            try:
                while not self._closed.wait(_FRAME_S):
                    if (panel := self._panel) is not None:
                        self._write(self._update(panel))
            finally:
                self._unpin()

    def _update(self, panel: Panel) -> str:
        if self._draws and panel.view is not None:
            size = os.get_terminal_size(self._fd)
            if size.lines >= 16 and size.columns >= 40:
                return self._pin(panel, panel.view, size)
        self._unpin()
        before, self._rows = self._rows, _text(panel, 10_000, _LOGGED_CLOCK_S)
        start = f"\r{_CLEAR_LINE}" if self._draws else ""
        return "".join(f"{start}{row}\n" for row in self._rows if row not in before)

    def _pin(self, panel: Panel, view: Image, size: os.terminal_size) -> str:
        height = min(size.lines - _LOG_ROWS, _MAX_PICTURE_ROWS + _TEXT_ROWS)
        text = _text(panel, size.columns - 1)
        picture = block_rows(view, size.columns - 1, max(height - _TEXT_ROWS, 1))
        # A long question covers the picture's lower rows, rather than make it change size.
        rows = [*picture[: max(height - len(text), 0)], *text, *[""] * height][:height]
        setup = ""
        if self._pinned != (size, height):
            self._pinned, self._rows = (size, height), []
            into_history = "\x1b[r" + f"\x1b[{size.lines}H" + "\n" * size.lines
            setup = f"{into_history}\x1b[{height + 1};{size.lines}r\x1b[{height + 1}H"
        before, self._rows = dict(enumerate(self._rows)), rows
        changes = "".join(
            f"\x1b[{i + 1}H{row}{_CLEAR_LINE}" for i, row in enumerate(rows) if row != before.get(i)
        )
        # Wrapping is off meanwhile, as wide characters take more columns than were counted.
        return changes and f"{setup}{_SAVE}\x1b[?7l{changes}\x1b[?7h{_RESTORE}"

    def _unpin(self) -> None:
        if self._pinned:
            self._pinned, self._rows = None, []
            self._write(f"{_SAVE}\x1b[r{_RESTORE}")

    def _write(self, text: str) -> None:
        data = text.encode(self._encoding, "replace")
        while data:
            data = data[os.write(self._fd, data) :]


def _text(panel: Panel, width: int, clock_s: int = 1) -> list[str]:
    return [
        *textwrap.wrap(panel.timed_heading(clock_s), width, max_lines=2),
        *textwrap.wrap(panel.prompt, width),
        *_flow(panel.buttons, width),
        *_flow(panel.motions, width),
    ]


def _flow(items: Sequence[str], width: int) -> list[str]:
    rows: list[str] = []
    for item in items:
        if rows and len(joined := f"{rows[-1]}   {item}") <= width:
            rows[-1] = joined
        else:
            rows.append(item)
    return rows
