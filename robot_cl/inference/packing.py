"""msgpack with arrays as openpi writes them, and JPEG images. Reading never executes code."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgpack
import numpy as np

from robot_cl.core import Image, InputError
from robot_cl.core.opencv import opencv

MAX_PIXELS = 4096 * 4096
_MAX_CONTAINERS = _MAX_ITEMS = 1024
_QUALITY = 90
_FRAME_MARKERS = (0xC0, 0xC1)
"""Baseline JPEG. A progressive one can take minutes to decode."""


@dataclass(frozen=True)
class Jpeg:
    data: bytes
    shape: tuple[int, int, int]

    @classmethod
    def of(cls, image: Image) -> Jpeg:
        cv2 = opencv()
        settings = [cv2.IMWRITE_JPEG_QUALITY, _QUALITY]
        data = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), settings)[1]
        return cls(data.tobytes(), (image.shape[0], image.shape[1], 3))

    @classmethod
    def read(cls, data: bytes) -> Jpeg:
        """Takes the size from the header, so that a huge image is refused undecoded."""
        at = 2
        for _ in range(64):
            if data[:2] != b"\xff\xd8" or len(data) < at + 9 or data[at] != 0xFF:
                break
            if data[at + 1] in _FRAME_MARKERS:
                height, width = (int.from_bytes(data[k : k + 2], "big") for k in (at + 5, at + 7))
                return cls(data, (height, width, 3))
            if data[at + 1] < 0xE0 and data[at + 1] not in (0xC4, 0xDB, 0xDD):
                break
            at += 2 + int.from_bytes(data[at + 2 : at + 4], "big")
        raise InputError("An image is not a baseline JPEG.")

    def decode(self) -> Image:
        cv2 = opencv()
        flags = cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
        image = cv2.imdecode(np.frombuffer(self.data, np.uint8), flags)
        if image is None or image.shape != self.shape:
            raise InputError("A JPEG image is damaged.")
        decoded: Image = cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
        return decoded


class Images(Mapping[str, Image]):
    """Decodes on first use, so that a request which is dropped or passed on costs nothing."""

    def __init__(self, received: dict[str, Image | Jpeg]) -> None:
        self.received = received
        self._decoded: dict[str, Image] = {}

    def __getitem__(self, name: str) -> Image:
        if not isinstance(image := self.received[name], Jpeg):
            return image
        if name not in self._decoded:
            self._decoded[name] = image.decode()
        return self._decoded[name]

    def pixels(self, name: str) -> int:
        return self.received[name].shape[0] * self.received[name].shape[1]

    def shrink(self, name: str, pixels: int) -> None:
        scale, cv2 = math.sqrt(pixels / self.pixels(name)), opencv()
        image = np.ascontiguousarray(self[name])
        self.received[name] = cv2.resize(image, None, None, scale, scale, cv2.INTER_AREA)
        self._decoded.pop(name, None)

    def __iter__(self) -> Iterator[str]:
        return iter(self.received)

    def __len__(self) -> int:
        return len(self.received)


def pack(message: Mapping[str, Any]) -> bytes:
    packed: bytes = msgpack.packb(message, default=_plain)
    return packed


def unpack(data: bytes | str) -> dict[Any, Any]:
    counter = itertools.count(1)

    def counted(container: Any) -> Any:
        if next(counter) > _MAX_CONTAINERS:
            raise InputError(f"A message may hold {_MAX_CONTAINERS} lists and maps at most.")
        return container

    try:
        message = msgpack.unpackb(
            data,
            object_hook=lambda fields: _rich(counted(fields)),
            list_hook=counted,
            max_array_len=_MAX_ITEMS,
            max_map_len=_MAX_ITEMS,
            max_ext_len=0,
        )
    except (ValueError, TypeError, KeyError, OverflowError, msgpack.UnpackException):
        message = None
    if not isinstance(message, dict):
        raise InputError(
            "A message must be one msgpack map in a binary frame, with arrays of numbers as "
            "openpi packs them. Pickles are never read."
        )
    return message


def _plain(value: Any) -> Any:
    if isinstance(value, Jpeg):
        return {b"__jpeg__": True, b"data": value.data}
    if isinstance(value, np.ndarray):
        data = np.ascontiguousarray(value).data
        return {
            b"__ndarray__": True,
            b"data": data,
            b"dtype": value.dtype.str,
            b"shape": value.shape,
        }
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"A {type(value).__name__} cannot be sent.")


def _rich(fields: dict[Any, Any]) -> Any:
    if b"__jpeg__" in fields:
        return Jpeg.read(fields[b"data"])
    if b"__npgeneric__" in fields:
        return fields[b"data"]
    if b"__ndarray__" not in fields:
        return fields
    name, shape = fields[b"dtype"], fields[b"shape"]
    if not isinstance(name, str) or len(name) > 8 or name[1:2] not in ("b", "i", "u", "f", "U"):
        raise ValueError(name)
    array = np.frombuffer(fields[b"data"], np.dtype(name) if name[2:].isdigit() else "")
    if (
        len(shape) > 4
        or not all(isinstance(n, int) for n in shape)
        or math.prod(shape) != array.size
    ):
        raise ValueError(shape)
    return array.reshape(shape)
