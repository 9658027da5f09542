"""Runs versions in another Python, for a node whose own is too old for them, as on Humble.

Both ends speak over a pipe, in messages of JSON and plain arrays.
"""

import functools
import io
import json
import os
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from robot_cl.core import Chunk, InputError, Observation, Policy, Request, Spec, Task
from robot_cl.core.abilities import history_of
from robot_cl.core.processes import how_it_ended
from robot_cl.workspace.calibrations import check_calibration

_LENGTH_BYTES = 8
_EXIT_S = 2


class Bridge:
    """Forwards a `Deployment`'s calls to another Python. It cannot store episodes."""

    def __init__(self, python: str, workspace: str) -> None:
        env = {k: v for k, v in os.environ.items() if k != "_ROS_WHEELS_BOOTSTRAP_COMPLETE"}
        for key in env.keys() & {"PYTHONPATH", "LD_LIBRARY_PATH"}:
            env[key] = ":".join(part for part in env[key].split(":") if "/opt/ros/" not in part)
        self._python, self._lock = python, threading.Lock()
        command = [str(Path(python).expanduser()), "-m", __name__, workspace]
        # In a session of its own, so that Ctrl-C reaches only the node, which then closes the pipe.
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env, start_new_session=True
        )

    def current(self) -> str | None:
        name: str | None = self.call("current")
        return name

    def load(self, version: str | None, device: str) -> tuple[str, Policy]:
        name, spec, *history = self.call("load", version, device)
        return name, _BridgedPolicy(self, name, Spec.from_json(spec), *history)

    def has_versions(self) -> bool:
        return bool(self.call("has_versions"))

    def task(self, *arguments: Any) -> Task:
        return Task(*self.call("task", *arguments))

    def check_calibration(self, calibration: Mapping[str, Any] | None) -> None:
        """Checks it in the other Python, which can read the workspace's demonstrations."""
        self.call("check_calibration", calibration)

    def call(self, *words: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        with self._lock:
            try:
                _send(self._process.stdin, words)
                error, answer = _receive(self._process.stdout)
            except (BrokenPipeError, EOFError):
                raise InputError(f"{self._python} {self._exit_reason()}") from None
        if error:
            raise InputError(error)
        return answer

    def close(self) -> None:
        self._process.kill()
        self._process.wait()

    def _exit_reason(self) -> str:
        try:
            status = self._process.wait(_EXIT_S)
        except subprocess.TimeoutExpired:
            return "has stopped answering."
        hint = " It must be the Python of a full install of robot-cl." if status >= 0 else ""
        return f"{how_it_ended(status)}.{hint}"


class _BridgedPolicy:
    def __init__(
        self, bridge: Bridge, name: str, spec: Spec, history: int, sees_past_images: bool
    ) -> None:
        self.spec, self._bridge, self._name = spec, bridge, name
        self.history, self.sees_past_images = history, sees_past_images

    def infer(self, requests: Sequence[Request]) -> list[Chunk]:
        def plain(seen: Observation, with_images: bool = True) -> dict[str, Any]:
            images = {name: seen.images[name] for name in self.spec.camera_names if with_images}
            return vars(replace(seen, images=images, missed=(), signals={}))

        sent = [
            vars(request)
            | {
                "observation": plain(request.observation),
                "past": [
                    plain(seen, self.sees_past_images) for seen in request.past if self.history > 1
                ],
                "pending": request.pending and vars(request.pending),
            }
            for request in requests
        ]
        return [Chunk(**chunk) for chunk in self._bridge.call("infer", self._name, sent)]


def _send(pipe: IO[bytes], value: Any) -> None:
    arrays = io.BytesIO()

    def stored(array: Any) -> dict[str, int]:
        place = arrays.tell()
        np.save(arrays, array, allow_pickle=False)
        return {"array at": place}

    for part in (json.dumps(value, default=stored).encode(), arrays.getvalue()):
        pipe.write(len(part).to_bytes(_LENGTH_BYTES, "big") + part)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> Any:
    def part() -> bytes:
        if len(length := pipe.read(_LENGTH_BYTES)) < _LENGTH_BYTES:
            raise EOFError
        return pipe.read(int.from_bytes(length, "big"))

    def loaded(fields: dict[str, Any]) -> Any:
        if "array at" not in fields:
            return fields
        arrays.seek(fields["array at"])
        return np.load(arrays, allow_pickle=False)

    text, arrays = part(), io.BytesIO(part())
    return json.loads(text, object_hook=loaded)


def _request(fields: Mapping[str, Any]) -> Request:
    parts = {
        "observation": Observation(**fields["observation"]),
        "past": [Observation(**seen) for seen in fields["past"]],
        "pending": fields["pending"] and Chunk(**fields["pending"]),
    }
    return Request(**{**fields, **parts})


def _serve(workspace: str) -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # So that nothing a library prints gets into the pipe.
    from robot_cl.deployment import Deployment

    deployment, policies, answered = Deployment(workspace), dict[str, Policy](), list[str]()

    def load(version: str | None, device: str) -> Any:
        # Keep the policy that answered last: it goes on running if the new one does not fit.
        for unused in policies.keys() - answered:
            del policies[unused]
        name, policies[name] = deployment.load(version, device)
        return name, policies[name].spec.to_json(), *history_of(policies[name])

    def task(*arguments: Any) -> Any:
        found = deployment.task(*arguments)
        return found.name, found.instruction, found.time_limit_s

    def infer(name: str, requests: Sequence[Mapping[str, Any]]) -> Any:
        answered[:] = [name]
        return [vars(chunk) for chunk in policies[name].infer([*map(_request, requests)])]

    calls: dict[str, Any] = {
        "current": deployment.current,
        "has_versions": deployment.has_versions,
        "check_calibration": functools.partial(check_calibration, workspace),
        "load": load,
        "task": task,
        "infer": infer,
    }
    while True:
        try:
            name, *arguments = _receive(sys.stdin.buffer)
            _send(answers, (None, calls[name](*arguments)))
        except InputError as error:
            _send(answers, (str(error), None))
        except EOFError:
            return


if __name__ == "__main__":
    _serve(sys.argv[1])
