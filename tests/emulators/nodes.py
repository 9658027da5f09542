"""Starts our nodes as processes, and talks to them as a user's terminal would."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from robot_cl_hardware.ros.connection import call, wait_for

# isort: split
from std_srvs.srv import SetBool, Trigger

_PATIENCE_S = 120


def node_command(
    name: str, parameters: Mapping[str, Any], python: str = sys.executable
) -> list[str]:
    words = [word for k, v in parameters.items() for word in ("-p", f"{k}:={_yaml(v)}")]
    return [python, "-m", f"robot_cl_hardware.nodes.{name}", "--ros-args", *words]


def node_environment() -> dict[str, str]:
    """Returns the variables with which a node can import an emulator that its config names."""
    paths = [os.environ.get("PYTHONPATH"), str(Path(__file__).parents[1])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}


class NodeProcess:
    def __init__(
        self, folder: Path, name: str, parameters: Mapping[str, Any], python: str = sys.executable
    ) -> None:
        self._log = folder / f"{name}-{time.monotonic_ns()}.log"
        command = node_command(name, parameters, python)
        env = node_environment()
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log)

    @property
    def log(self) -> str:
        return self._log.read_text()

    def until(self, text: str, times: int = 1) -> None:
        """Waits until it has logged this, and raises if it never does."""
        wait_for(
            lambda: self.process.poll() is not None or self.log.count(text) >= times, _PATIENCE_S
        )
        if self.log.count(text) < times:
            raise RuntimeError(f"The node never said {text!r}:\n{self.log}")

    def close(self) -> None:
        self.process.send_signal(signal.SIGINT)
        try:
            self.process.wait(30)
        finally:
            self.process.kill()


class Terminal:
    def __init__(self, node: Any) -> None:
        self.node = node
        self._clients: dict[str, Any] = {}

    def client(self, service: str, kind: Any = Trigger) -> Any:
        if service not in self._clients:
            self._clients[service] = self.node.create_client(kind, service)
            wait_for(self._clients[service].service_is_ready, _PATIENCE_S)
            time.sleep(0.3)  # A server that has not yet found its client drops the answer.
        return self._clients[service]

    def call(self, service: str, data: bool | None = None) -> Any:
        if data is None:
            return call(self.client(service), Trigger.Request(), _PATIENCE_S)
        return call(self.client(service, SetBool), SetBool.Request(data=data), _PATIENCE_S)

    def echo(
        self, topic: str, kind: Any, qos: Any = 100, read: Callable[[Any], Any] = lambda m: m
    ) -> list[tuple[float, Any]]:
        """Returns a list that grows by each message, with its `time.monotonic()`."""
        heard: list[tuple[float, Any]] = []
        self.node.create_subscription(
            kind, topic, lambda m: heard.append((time.monotonic(), read(m))), qos
        )
        return heard


def _yaml(value: object) -> str:
    return json.dumps(value, default=str)
