"""Processes that are started again whenever they end, and watched meanwhile."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil

from emulators.nodes import node_environment

WARM_UP_S, WINDOW_S = 60, 30
USES = ("memory", "open_files", "threads")


@dataclass
class Life:
    process: psutil.Popen
    log: Path
    began: float = field(default_factory=time.monotonic)
    samples: list[tuple[float, ...]] = field(default_factory=list)
    """Its age in seconds, and then `USES`."""
    killed: bool = False
    """By us, and not by the system for its memory."""

    def uses(self) -> dict[str, list[float]] | None:
        """Returns medians just after its warm-up and at its end, if it lived so long."""
        if not self.samples or (age := self.samples[-1][0]) < WARM_UP_S + 2 * WINDOW_S:
            return None
        samples = np.array(self.samples)
        early, late = (
            np.median(samples[(samples[:, 0] >= start) & (samples[:, 0] <= start + WINDOW_S)], 0)
            for start in (WARM_UP_S, age - WINDOW_S)
        )
        return {key: [early[n], late[n]] for n, key in enumerate(("age_s", *USES))}


@dataclass
class Victim:
    name: str
    folder: Path
    command: Callable[["Victim"], Sequence[str]]
    good_ends: Sequence[int] = ()
    """The statuses with which it may end by itself."""
    lives: list[Life] = field(default_factory=list)
    kills: int = 0
    finished: int = 0
    crashes: list[str] = field(default_factory=list)

    def tend(self) -> None:
        if self.lives and (status := (life := self.lives[-1]).process.poll()) is None:
            with contextlib.suppress(psutil.Error):
                process = life.process
                uses = process.memory_info().rss, process.num_fds(), process.num_threads()
                life.samples.append((time.monotonic() - life.began, *uses))
            return
        if self.lives and not (life.killed and status == -signal.SIGKILL):
            self.finished += 1
            self.crashes += [] if status in self.good_ends else [life.log.read_text()[-500:]]
        log = self.folder / f"{self.name}-{len(self.lives)}.log"
        with log.open("wb") as file:
            place = {"cwd": self.folder, "stdout": file, "stderr": subprocess.STDOUT}
            process = psutil.Popen(
                self.command(self), start_new_session=True, env=node_environment(), **place
            )
        self.lives.append(Life(process, log))

    def kill(self) -> None:
        if (process := self.lives[-1].process).poll() is None:
            self.lives[-1].killed = True
            process.kill()
            process.wait()
            self.kills += 1

    def log(self) -> str:
        return "".join(life.log.read_text() for life in self.lives)

    def close(self) -> None:
        if self.lives and (process := self.lives[-1].process).poll() is None:
            process.send_signal(signal.SIGINT)
            try:
                process.wait(60)
            except psutil.TimeoutExpired:
                self.crashes.append("It ignored Ctrl-C.")
                os.killpg(process.pid, signal.SIGKILL)
