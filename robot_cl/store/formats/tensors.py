"""Makes streams of the time-major arrays that HDF5 and zarr both hold."""

import math
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robot_cl.core.spec import SIGNAL_DTYPES
from robot_cl.store import video
from robot_cl.store.files import DamagedError
from robot_cl.store.formats.recording import Arrays, Stream, UnreadableError, Video, numbers
from robot_cl.store.video import Codec, Packet

READ_ERRORS = (OSError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)
MAX_READING_BYTES = 1 << 28
_MAX_NUMBERS = 1024
_MAX_HELD_BYTES = 4 << 30
_PIECE_BYTES = 32 << 20


def tensor_stream(name: str, array: Any, first: int, stop: int) -> Stream | None:
    """Returns some rows of an array as a stream, or None if they are not numbers."""
    shape, dtype, count = tuple(array.shape[1:]), np.dtype(array.dtype), stop - first
    if dtype.name not in SIGNAL_DTYPES or 0 in shape or count <= 0:
        return None
    row_bytes = math.prod(shape) * dtype.itemsize
    small = len(shape) <= 1 and math.prod(shape) <= _MAX_NUMBERS
    if row_bytes > MAX_READING_BYTES or (small and count * row_bytes > _MAX_HELD_BYTES):
        raise UnreadableError(f"{name} is over the limit of 256 MiB a reading or 4 GiB of numbers.")

    def rows(start: int, end: int) -> NDArray[Any]:
        try:
            return np.asarray(array[first + start : first + end], dtype.name)
        except READ_ERRORS as error:
            raise UnreadableError(f"{name} cannot be read: {error}") from error

    if small:
        return numbers(name, rows(0, count))

    def sample() -> NDArray[Any]:
        """Samples the whole array, so that its episodes agree even if one opens dark."""
        places = np.unique(np.linspace(0, array.shape[0] - 1, 5, dtype=int) - first).tolist()
        return np.concatenate([rows(at, at + 1) for at in places])

    shape, dtype_name, convert = _as_image(name, shape, dtype, sample)
    together = max(_PIECE_BYTES // row_bytes, 1)

    def read(start: int, end: int) -> Iterator[NDArray[Any]]:
        for at in range(start, end, together):
            yield from convert(rows(at, min(at + together, end)))

    return Arrays(count, shape, dtype_name, read)


def stills(
    name: str, count: int, file: Callable[[int], bytes], bgr: bool = False, sound: bool = False
) -> Stream:
    """Returns a stream of JPEG or PNG files. Those of 16 bits are depth, and are decoded.

    Unless they are known to be `sound`, each is decoded once now, and not first in training.
    """

    def checked(number: int) -> bytes:
        if video.still_codec(data := file(number)) != codec:
            raise UnreadableError(f"Image {number} of {name} is missing, or in another format.")
        if not sound and not decodes(data):
            raise UnreadableError(f"Image {number} of {name} does not decode.")
        return data

    try:
        codec, frame = video.still_codec(file(0)), video.decode_still(file(0))
    except DamagedError as error:
        raise UnreadableError(f"{name} does not hold JPEG or PNG images.") from error
    assert codec is not None
    if frame.format.name.startswith("gray16"):
        return Arrays(
            count,
            (frame.height, frame.width),
            "uint16",
            lambda start, end: (depth_png(checked(number)) for number in range(start, end)),
        )
    return Video(
        count,
        (frame.height, frame.width, 3),
        Codec(codec.name, channels="bgr" if bgr else "rgb"),
        lambda start, end: (Packet(checked(n), n - start) for n in range(start, end)),
    )


def decodes(still: bytes) -> bool:
    try:
        video.decode_still(still)
    except DamagedError:
        return False
    return True


def depth_png(data: bytes) -> NDArray[np.uint16]:
    return np.asarray(video.decode_still(data).to_ndarray(format="gray16le"), np.uint16)


def _as_image(
    name: str, shape: tuple[int, ...], dtype: np.dtype[Any], some: Callable[[], NDArray[Any]]
) -> tuple[tuple[int, ...], str, Callable[[NDArray[Any]], NDArray[Any]]]:
    """Recognises colour images, also with channels first or in floats, and says how to read them.

    Floats count only if they are 8-bit values, as they are when a data set has merely cast them.
    """
    last = len(shape) == 3 and shape[2] == 3
    if len(shape) == 3 and (last or shape[0] == 3):
        scale = 1 if dtype == np.uint8 else None
        if dtype.kind == "f" and re.search("img|image|rgb|cam", name.lower()):
            sample = some().astype(float)
            scale = 255 if sample.max() <= 1 else 1
            exact = np.allclose(sample * scale, np.rint(sample * scale).clip(0, 255), atol=0.1)
            scale = scale if exact else None
        if scale is not None:

            def convert(images: NDArray[Any]) -> NDArray[Any]:
                if dtype != np.uint8:
                    levels = np.rint(images.astype(np.float32) * scale)
                    if not ((levels >= 0) & (levels <= 255)).all():
                        raise UnreadableError(f"{name} goes beyond 0 to {255 // scale} in places.")
                    images = levels.astype(np.uint8)
                return images if last else np.ascontiguousarray(images.transpose(0, 2, 3, 1))

            return (*shape[:2], 3) if last else (*shape[1:], 3), "uint8", convert
    return shape, dtype.name, lambda rows: rows
