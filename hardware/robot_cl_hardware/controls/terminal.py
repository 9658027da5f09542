"""Keys from a terminal, for a machine without a display."""

import atexit
import contextlib
import os
import select
import sys
import termios
import threading
import time
import tty

from robot_cl.core import InputError
from robot_cl_hardware.controls.panel import Panel
from robot_cl_hardware.controls.printer import Printer
from robot_cl_hardware.controls.strokes import Strokes, unfinished

_SEQUENCE_S = 0.1
"""How long the rest of an arrow key's bytes may take, before the first counts as Escape."""


class Terminal:
    """A `Console`. It reads in a thread, so that a stall of the loop is not taken for a release."""

    def __init__(self) -> None:
        self._fd = sys.stdin.fileno()
        if _in_background(self._fd):
            raise InputError(
                "The keys cannot be read by a background job. Run this in the foreground: "
                "without `&`, and under `timeout` only with --foreground."
            )
        self._printer = Printer(sys.stderr)
        self._strokes = Strokes()
        self._closed = threading.Event()
        self._reader = threading.Thread(target=self._read, name="terminal keys", daemon=True)
        self._modes = termios.tcgetattr(self._fd)
        atexit.register(self.close)
        _take_keys(self._fd)
        self._reader.start()

    def held(self) -> set[str] | None:
        return self._strokes.held(time.monotonic()) if self._reader.is_alive() else None

    def struck(self) -> list[str]:
        return self._strokes.struck()

    def show(self, panel: Panel) -> None:
        self._printer.show(panel)

    def close(self) -> None:
        if self._closed.is_set():
            return
        self._closed.set()
        atexit.unregister(self.close)
        with contextlib.suppress(termios.error):  # The terminal may be gone.
            termios.tcflush(self._fd, termios.TCIFLUSH)  # Or the shell would get the last keys.
            termios.tcsetattr(self._fd, termios.TCSANOW, self._modes)
        self._printer.close()
        if self._reader.is_alive():
            self._reader.join(1)

    def _read(self) -> None:
        data = b""
        with contextlib.suppress(OSError):
            while not self._closed.is_set():
                ready = select.select([self._fd], [], [], _SEQUENCE_S)[0]
                if ready and not self._closed.is_set():
                    if not (more := os.read(self._fd, 1024)):
                        return
                    data += more
                if not (ready and unfinished(data)):
                    self._strokes.feed(data, time.monotonic())
                    data = b""


def _in_background(fd: int) -> bool:
    """Whether this is a background job, which is silently suspended if it uses the terminal."""
    try:
        return os.tcgetpgrp(fd) not in (0, os.getpgrp())
    except OSError:  # Job control applies only to a process's own terminal.
        return False


def _take_keys(fd: int) -> None:
    """Ctrl-C still interrupts. Ctrl-S and Ctrl-Z would freeze the loop, and are turned off."""
    termios.tcflush(fd, termios.TCIFLUSH)
    tty.setcbreak(fd, termios.TCSANOW)
    modes = termios.tcgetattr(fd)
    modes[tty.IFLAG] &= ~termios.IXON
    modes[tty.CC][termios.VSUSP] = os.fpathconf(fd, "PC_VDISABLE")
    termios.tcsetattr(fd, termios.TCSANOW, modes)
