"""The page as a robot's `Controls`, in the process that drives the robot."""

import collections
import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from robot_cl.core import Button, Image, Motion, Press, Status
from robot_cl.studio.wire import pack, picture

SILENCE_S = 0.35
"""Without a heartbeat for so long, the robot holds. The page sends ten a second."""


class PageControls:
    """The control loop only swaps values. Pictures are encoded and sent by another thread."""

    def __init__(self, send: Callable[[bytes], None]) -> None:
        self._send = send
        self._held: tuple[Motion | None, float] = None, -math.inf
        self._tap = Motion()
        """Lasts until the next step, so that a key let go between two ticks still counts."""
        self._presses: collections.deque[Press] = collections.deque()
        self._status: Status | None = None
        self._shown = threading.Event()
        self._encoded: dict[str | None, tuple[Image, bytes]] = {}
        threading.Thread(target=self._broadcast, daemon=True).start()

    def motion(self) -> Motion | None:
        motion, heard = self._held
        if motion is None or time.monotonic() - heard > SILENCE_S:
            return None
        return motion if any(motion) else self._tap

    def presses(self) -> Sequence[Press]:
        return [self._presses.popleft() for _ in range(len(self._presses))]

    def show(self, status: Status) -> None:
        if (
            status.phase != "running"
            or self._status is None
            or status.step is not self._status.step
        ):
            self._tap = Motion()
        self._status = status
        self._shown.set()

    def receive(self, message: Mapping[str, Any]) -> None:
        if message["type"] == "move":
            motion = message["motion"] and Motion(*message["motion"])
            if motion is None or (any(motion) and motion != self._held[0]):
                self._tap = motion or Motion()
            self._held = motion, time.monotonic()
        elif (press := Press(Button(message["button"]), message.get("task"))).button == Button.STOP:
            self._presses.appendleft(press)
        elif self._status is not None:  # An early Enter must not start a robot that nobody saw.
            self._presses.append(press)

    def summary(self) -> dict[str, Any]:
        """Returns the session's state for all pages, including those that show no frames."""
        if (status := self._status) is None:
            return {}
        released = status.phase == "ended"
        return {"saved": status.saved, "out_of_time": status.out_of_time, "released": released}

    def _broadcast(self) -> None:
        last, sent = b"", dict[str, Any]()
        while self._shown.wait():
            self._shown.clear()
            if (summary := self.summary()) != sent:
                sent = summary
                self._send(pack({"type": "state", **summary}))
            if self._status is not None and (packet := self._packet(self._status)) != last:
                self._send(last := packet)

    def _packet(self, status: Status) -> bytes:
        images: dict[str | None, Image] = {} if status.view is None else {None: status.view}
        for name in status.spec.camera_names:
            if status.observation is not None and name in status.observation.images:
                images[name] = status.observation.images[name]
        pictures = [self._picture(name, image) for name, image in images.items()]
        sizes = [{"name": n, "bytes": len(data)} for n, data in zip(images, pictures, strict=True)]
        return pack({"type": "frame", **_described(status), "pictures": sizes}, b"".join(pictures))

    def _picture(self, name: str | None, image: Image) -> bytes:
        if name not in self._encoded or not np.array_equal(self._encoded[name][0], image):
            self._encoded[name] = image, picture(image)
        return self._encoded[name][1]


def _described(status: Status) -> dict[str, Any]:
    question, seen, step = status.question, status.observation, status.step
    joints = () if seen is None else zip(status.spec.joints, seen.joints.tolist(), strict=True)
    return {
        "phase": status.phase,
        "task": status.task.name,
        "instruction": status.task.instruction,
        "prompt": status.prompt,
        "buttons": [button.value for button in status.buttons],
        "actor": step and step.actor.name.lower(),
        "joints": [
            {"name": d.name, "unit": d.unit, "low": d.low, "high": d.high, "value": round(value, 3)}
            for d, value in joints
        ],
        "uncertainty": None if status.uncertainty is None else float(status.uncertainty),
        "question": question and {"description": question.description, "tasks": [*question.tasks]},
        "left_s": None if status.left_s is None else math.ceil(status.left_s),
    }
