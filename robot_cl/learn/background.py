"""Learns from the store while teaching or practice goes on."""

import json
import logging
import re
import signal
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from robot_cl.core.processes import how_it_ended
from robot_cl.parallel import ChildProcess, core_count

_WORTH_SHOWING = re.compile(r"^(warning: .*|.*: \w*Warning: .*|Traceback (?s:.*))", re.M)
_log = logging.getLogger(__name__)


@dataclass
class BackgroundLearner:
    """Runs the verb `learn` with the arguments `keys` and `overrides`, one training at a time."""

    learn: Callable[..., Any]
    keys: Mapping[str, Any]
    overrides: Sequence[str]
    background: bool
    """With true, it runs in a child process. Otherwise `start` waits for it."""
    on_version: Callable[[str], object]
    """Is called with each new version that the gate did not refuse."""
    versions: list[str] = field(default_factory=list, init=False)
    """All the versions that it has learned."""
    _process: ChildProcess | None = field(default=None, init=False)

    def poll(self) -> bool:
        """Collects any result, and returns whether a training is still running."""
        if self._process is not None and self._process.poll() is not None:
            self.wait()
        return self._process is not None

    def start(self, parent: str, **more: object) -> None:
        keys: dict[str, Any] = {**self.keys, "parent": parent, **more}
        if not self.background:
            learned = self.learn(**keys, overrides=self.overrides)
            self._add_version(learned.version, learned.gate.verdict if learned.gate else None)
            return
        keys.setdefault("workers", max(core_count() - 1, 1))  # One core is for the robot.
        words = [f"{key}={value}" for key, value in keys.items() if value is not None]
        self._output, self._errors = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115
        command = ["-m", "robot_cl", "learn", *words, *self.overrides, "--json"]
        self._process = ChildProcess(*command, stdout=self._output, stderr=self._errors)
        self._process.lower_priority()
        _log.info("Learning from %s in the background.", parent)

    def wait(self) -> None:
        if self._process is None:
            return
        status, self._process = self._process.wait(), None
        with self._output:
            self._output.seek(0)
            result = json.loads(self._output.read() or b"{}")
        self._pass_on_warnings()
        if "version" in result:
            self._add_version(result["version"], result["gate"] and result["gate"]["verdict"])
        else:
            cause = result.get("error") or f"It {how_it_ended(status)}. Try `robot-cl learn`."
            _log.warning("Learning failed, and the robot goes on. %s", cause)

    def finish(self) -> None:
        """Waits for a training that outlasts the robot's episodes."""
        if self.poll():
            _log.info("The robot is free. Waiting for the learning to end; Ctrl-C stops it.")
            self.wait()

    def close(self) -> None:
        """Interrupts a training, which saves its checkpoint."""
        if self._process is not None:
            self._process.send_signal(signal.SIGTERM)
            self._process.wait()
            self._output.close()
            self._pass_on_warnings()

    def _pass_on_warnings(self) -> None:
        """Logs the child's warnings and tracebacks, but not its progress bars."""
        with self._errors:
            self._errors.seek(0)
            text = self._errors.read().decode(errors="replace")
        for found in _WORTH_SHOWING.finditer(text):
            _log.warning("In the background: %s", found[0].removeprefix("warning: ").strip())

    def _add_version(self, version: str, verdict: str | None) -> None:
        self.versions.append(version)
        if verdict == "refuse":
            _log.warning("The gate refused %s, so the robot goes on without it.", version)
        else:
            self.on_version(version)
            _log.info("%s is learned, and ready for the robot.", version)
