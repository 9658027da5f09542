"""The process in which the studio and background learning run a verb beside a robot."""

import contextlib
import os
import subprocess
import sys
from typing import Any

_NICENESS = 10


class ChildProcess(subprocess.Popen[bytes]):
    """Runs this Python with `arguments`, and without standard input.

    Args:
        detached: With true, the terminal's Ctrl-C does not reach the child. Signals and priorities
            then apply to the child's own workers too.
        options: Further arguments of `subprocess.Popen`.
    """

    def __init__(self, *arguments: str, detached: bool = False, **options: Any) -> None:
        self._detached = detached
        command = [sys.executable, *arguments]
        super().__init__(command, stdin=subprocess.DEVNULL, start_new_session=detached, **options)

    def lower_priority(self) -> None:
        """Lets the robot's control loop have the cores first."""
        which = os.PRIO_PGRP if self._detached else os.PRIO_PROCESS
        with contextlib.suppress(OSError):
            os.setpriority(which, self.pid, min(os.nice(0) + _NICENESS, 19))

    def send_signal(self, sig: int) -> None:
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                (os.killpg if self._detached else os.kill)(self.pid, sig)
