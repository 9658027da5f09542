"""Reads the messages that hold one image: raw, or depth as image_transport compresses it."""

import re
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import ros_image
from robot_cl.store import video
from robot_cl.store.formats.recording import UnreadableError
from robot_cl.store.formats.ros import rvl
from robot_cl.store.formats.tensors import depth_png

_DEPTH_HEADER_BYTES = 12


def format_of(message: Any) -> str:
    return str(getattr(message, "format", getattr(message, "encoding", "")))


def is_raw(message: Any) -> bool:
    return all(hasattr(message, field) for field in ("encoding", "height", "width", "step"))


def is_depth(message: Any) -> bool:
    """Whether it was made from a depth image, by the encodings of REP 118."""
    return bool(re.search("16UC1|32FC1", format_of(message), re.IGNORECASE))


def is_signal(message: Any) -> bool:
    """Whether its encoding is one for measurements, such as depth or optical flow."""
    return bool(re.search(r"(8S|16[US]|32[SF]|64F)C\d", format_of(message), re.IGNORECASE))


def raw_image(message: Any) -> NDArray[Any]:
    if not hasattr(message, "is_bigendian"):  # Foxglove's RawImage.
        message = SimpleNamespace(**vars(message), is_bigendian=False)
    try:
        return ros_image.raw_image(message)
    except ValueError as error:
        raise UnreadableError(str(error)) from error


def is_compressed_depth(message: Any) -> bool:
    return "compresseddepth" in format_of(message).lower()


def compressed_depth(message: Any) -> NDArray[Any]:
    """PNG or RVL after a header, whose two constants give floats from their inverse depth."""
    data = bytes(message.data)
    if video.still_codec(body := data[_DEPTH_HEADER_BYTES:]) is not None:
        levels = depth_png(body)
    elif "rvl" in format_of(message).lower():
        levels = rvl.decode(body)
    else:
        raise UnreadableError(f"its depth format {format_of(message)!r} is not supported")
    if ros_image.unit_of(format_of(message)) != "m":
        return levels
    scale, offset = np.frombuffer(data[4:_DEPTH_HEADER_BYTES], "<f4")
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(levels > 0, scale / (levels - offset), np.nan).astype(np.float32)
