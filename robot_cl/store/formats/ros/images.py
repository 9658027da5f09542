"""Reads sensor_msgs' Image and CompressedImage."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import ros_image
from robot_cl.store import video
from robot_cl.store.formats.recording import UnreadableError
from robot_cl.store.formats.tensors import depth_png

_DEPTH_HEADER_BYTES = 12


def raw_image(message: Any) -> NDArray[Any]:
    try:
        return ros_image.raw_image(message)
    except ValueError as error:
        raise UnreadableError(str(error)) from error


def is_compressed_depth(message: Any) -> bool:
    return "compresseddepth" in message.format.lower()


def compressed_depth(message: Any) -> NDArray[Any]:
    """A PNG after a header. Floats were stored as inverse depth, by the header's two constants."""
    data = bytes(message.data)
    if video.still_codec(data[_DEPTH_HEADER_BYTES:]) is None:
        raise UnreadableError(f"its depth format {message.format!r} is not supported")
    levels = depth_png(data[_DEPTH_HEADER_BYTES:])
    if ros_image.unit_of(message.format) != "m":
        return levels
    scale, offset = np.frombuffer(data[4:_DEPTH_HEADER_BYTES], "<f4")
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(levels > 0, scale / (levels - offset), np.nan).astype(np.float32)
