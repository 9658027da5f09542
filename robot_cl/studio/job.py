"""Starts a verb in a child process, and follows its state for the server."""

import asyncio
import contextlib
import json
import signal
import socket
import sys
import time
import uuid
from collections.abc import Callable, Mapping
from typing import Any

from robot_cl.core.processes import how_it_ended
from robot_cl.parallel import ChildProcess
from robot_cl.studio.wire import LENGTHS, pack

_MAX_LINES = 5
_STOPPING_S = 5.0
_SHOWN_KEYS = ("task", "steps", "gate", "learn_every")


class Job:
    """Starts a verb with `keys`. `changed` is called whenever `state` or `frame` is new."""

    def __init__(self, verb: str, keys: Mapping[str, Any], changed: Callable[[], None]) -> None:
        about = {key: keys[key] for key in _SHOWN_KEYS if key in keys}
        self.state: dict[str, Any] = {"id": uuid.uuid4().hex, "verb": verb, **about}
        self.state |= {"running": True, "stopping": False, "log": []}
        self.state |= {"saved": [], "out_of_time": []}
        self.state["released"] = verb == "learn"  # True if the job no longer needs the robot.
        self.frame: bytes | None = None
        self._changed = changed
        self._stopped_at: float | None = None
        self._writer: asyncio.StreamWriter | None = None
        self._unsent = [pack({"verb": verb, "keys": keys, "path": sys.path})]
        ours, theirs = socket.socketpair()
        with theirs:
            command = ["-P", "-m", "robot_cl.studio.worker", str(theirs.fileno())]
            self.process = ChildProcess(*command, detached=True, pass_fds=[theirs.fileno()])
        self._following = asyncio.create_task(self._follow(ours))

    @property
    def running(self) -> bool:
        return bool(self.state["running"])

    def tell(self, message: Mapping[str, Any]) -> None:
        if self._writer is None:
            self._unsent.append(pack(message))
        elif not self._writer.is_closing():
            self._writer.write(pack(message))

    def stop(self) -> None:
        """Presses the stop button, or sends Ctrl-C if there is no robot or the button failed."""
        if self._stopped_at is not None and time.monotonic() - self._stopped_at < _STOPPING_S:
            return
        if self.state["released"] or self._stopped_at is not None:
            self.process.send_signal(signal.SIGINT)
        else:
            self.tell({"type": "press", "button": "stop"})
        self._stopped_at = time.monotonic()
        self._update(stopping=True)

    async def close(self, patience_s: float = 15) -> None:
        self.stop()
        for harder in (signal.SIGINT, signal.SIGKILL):
            await asyncio.wait([self._following], timeout=patience_s)
            self.process.send_signal(harder)

    def _update(self, **fields: Any) -> None:
        self.state |= fields
        self._changed()

    async def _follow(self, link: socket.socket) -> None:
        reader, self._writer = await asyncio.open_connection(sock=link)
        self._writer.writelines(self._unsent)
        end = None
        with contextlib.suppress(asyncio.IncompleteReadError, OSError):
            while end is None:
                end = await self._receive(reader)
        # Until the process has exited, it may still have the robot's port open.
        status = await asyncio.to_thread(self.process.wait)
        self._writer.close()
        died = {"error": f"Its process {how_it_ended(status)}. See the studio's terminal."}
        self.frame = None
        end = end or ({"cancelled": True} if status == -signal.SIGINT else died)
        self._update(running=False, progress=None, **end)

    async def _receive(self, reader: asyncio.StreamReader) -> dict[str, Any] | None:
        """Handles one packet from the process. Returns the job's outcome if the packet holds it."""
        lengths = await reader.readexactly(LENGTHS.size)
        text, pictures = [await reader.readexactly(size) for size in LENGTHS.unpack(lengths)]
        message: dict[str, Any] = json.loads(text)
        match message.pop("type"):
            case "frame":
                self.frame = lengths + text + pictures
                self._changed()
            case "state":
                self._update(**message)
            case "log":
                self._update(log=[*self.state["log"], message["line"]][-_MAX_LINES:])
            case "end":
                return message
        return None
