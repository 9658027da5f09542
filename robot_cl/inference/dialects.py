"""The client's side of the two protocols: robot-cl's and openpi's."""

import time
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

import numpy as np

from robot_cl.core import ActionSpec, Camera, Chunk, Dimension, Image, InputError, Request, Spec
from robot_cl.core.matching import match
from robot_cl.core.opencv import opencv
from robot_cl.core.text import printable
from robot_cl.inference import wire
from robot_cl.inference.dispatcher import Answer
from robot_cl.inference.local import blank_request
from robot_cl.inference.packing import pack, unpack
from robot_cl.inference.scheduling.jobs import Outcome
from robot_cl.inference.settings import OpenpiSettings
from robot_cl.inference.wire import Greeting, Timing

Exchange = Callable[[bytes], Awaitable["bytes | str"]]


class Dialect(Protocol):
    """Encodes requests and decodes replies for one kind of server."""

    silence_s: float
    """How long a live server may leave a ping unanswered."""

    async def greet(self, first: bytes | str, exchange: Exchange) -> Greeting: ...

    def write(self, request: Request, served: Greeting, timing: Timing) -> bytes: ...

    def read(self, data: bytes | str, served: Greeting) -> tuple[int | None, Answer] | Greeting:
        """Returns a new greeting, or an answer with its request's id (None for the oldest)."""


class OwnDialect:
    silence_s = 2.0

    def __init__(self, compress: bool) -> None:
        self._compress = compress

    async def greet(self, first: bytes | str, exchange: Exchange) -> Greeting:
        return wire.read_greeting(_message(first))

    def write(self, request: Request, served: Greeting, timing: Timing) -> bytes:
        data = pack(wire.write_request(request, served, timing, self._compress))
        if len(data) > served.max_bytes:
            raise InputError(
                f"A request has {len(data):,} bytes. Raise the server's max_mb, or use jpeg."
            )
        return data

    def read(self, data: bytes | str, served: Greeting) -> tuple[int | None, Answer] | Greeting:
        if wire.id_of(message := _message(data)) is None:
            return wire.read_greeting(message)
        return wire.read_reply(message, served.spec)


class OpenpiDialect:
    """Speaks to an openpi server, whose actions must be absolute positions of its joints."""

    silence_s = 30.0
    """An openpi server does not answer pings while it infers."""

    def __init__(self, settings: OpenpiSettings, robot: Spec | None) -> None:
        self._settings, size = settings, settings.image_size
        height, width = settings.camera_height or size, settings.camera_width or size
        known = {camera.name: camera for camera in robot.cameras} if robot else {}
        cameras = tuple(known.get(name, Camera(name, height, width)) for name in settings.cameras)
        joints = tuple(Dimension(name, unit) for name, unit in settings.joints.items())
        self._spec = Spec(joints, cameras, ActionSpec(joints), settings.rate_hz)
        if robot is not None:
            match(self._spec, robot, "the robot", "Correct `openpi:`, or the robot's config.")

    async def greet(self, first: bytes | str, exchange: Exchange) -> Greeting:
        for _ in range(2):  # The first compiles the model.
            began = time.monotonic()
            chunk = self._chunk(await exchange(self._packed(blank_request(self._spec))))
        return Greeting(chunk.version, self._spec, chunk.end, time.monotonic() - began)

    def write(self, request: Request, served: Greeting, timing: Timing) -> bytes:
        return self._packed(request)

    def read(self, data: bytes | str, served: Greeting) -> tuple[int | None, Answer] | Greeting:
        return None, Answer(Outcome.ANSWERED, self._chunk(data))

    def _chunk(self, data: bytes | str) -> Chunk:
        actions = wire.read_actions(_message(data), self._spec)
        rows = max(int(wire.MAX_CHUNK_S * self._spec.rate_hz), 1)
        return Chunk(actions[:rows], 0.0, 1 / self._spec.rate_hz, "openpi")

    def _packed(self, request: Request) -> bytes:
        settings, seen = self._settings, request.observation
        values: dict[str, Any] = {settings.state: seen.joints.astype(np.float32)}
        for name, key in settings.cameras.items():
            image = _padded(seen.images[name], settings.image_size)
            values[key] = image.transpose(2, 0, 1) if settings.channels_first else image
        message: dict[str, Any] = {"prompt": request.instruction}
        for key, value in values.items():
            outer, dot, inner = key.partition(".")
            (message.setdefault(outer, {}) if dot else message)[inner or outer] = value
        return pack(message)


def _message(data: bytes | str) -> dict[Any, Any]:
    if isinstance(data, str):  # An error. openpi's is a traceback, whose end says the most.
        raise InputError(f"It says: {printable(data.strip()[-300:])}")
    return unpack(data)


def _padded(image: Image, size: int) -> Image:
    """Fits an image into a black square, as openpi's models are trained."""
    cv2, shrink = opencv(), max(image.shape[:2]) / size
    height, width = (max(int(length / shrink), 1) for length in image.shape[:2])
    interpolation = cv2.INTER_AREA if shrink > 1 else cv2.INTER_LINEAR
    square = np.zeros((size, size, 3), np.uint8)
    top, left = (size - height) // 2, (size - width) // 2
    square[top : top + height, left : left + width] = cv2.resize(
        image, (width, height), interpolation=interpolation
    )
    return square
