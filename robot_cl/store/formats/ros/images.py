"""Reads sensor_msgs' Image and CompressedImage."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from robot_cl.store import video
from robot_cl.store.formats.recording import UNKNOWN, UnreadableError
from robot_cl.store.formats.tensors import depth_png

_TO_RGB = {
    "rgb8": (3, None),
    "bgr8": (3, "BGR2RGB"),
    "8uc3": (3, "BGR2RGB"),
    "rgba8": (4, "RGBA2RGB"),
    "bgra8": (4, "BGRA2RGB"),
    "8uc4": (4, "BGRA2RGB"),
    "mono8": (1, "GRAY2RGB"),
    "8uc1": (1, "GRAY2RGB"),
    "yuv422": (2, "YUV2RGB_UYVY"),
    "uyvy": (2, "YUV2RGB_UYVY"),
    "yuv422_yuy2": (2, "YUV2RGB_YUY2"),
    "yuyv": (2, "YUV2RGB_YUY2"),
    **{
        f"bayer_{order}8": (1, f"Bayer{order.upper()}2RGB")
        for order in ("rggb", "bggr", "gbrg", "grbg")
    },
}
"""By encoding: bytes a pixel, and OpenCV's conversion."""

_EXACT = {
    "16uc1": ("u2", 1, "mm"),  # The units of depth are those of REP 118.
    "32fc1": ("f4", 1, "m"),
    "mono16": ("u2", 1, UNKNOWN),
    "16sc1": ("i2", 1, UNKNOWN),
    "32sc1": ("i4", 1, UNKNOWN),
    "64fc1": ("f8", 1, UNKNOWN),
    "rgb16": ("u2", 3, UNKNOWN),
    "bgr16": ("u2", 3, UNKNOWN),
}
_DEPTH_HEADER_BYTES = 12


def unit_of(encoding: str) -> str:
    """Takes an Image's encoding, or a CompressedImage's format, which starts with one."""
    return _EXACT.get(encoding.partition(";")[0].strip().lower(), (UNKNOWN,))[-1]


def raw_image(message: Any) -> NDArray[Any]:
    """Returns 8-bit images as RGB, and deeper ones as they are."""
    encoding = message.encoding.lower()
    if encoding in _TO_RGB:
        dtype, (channels, conversion) = np.dtype(np.uint8), _TO_RGB[encoding]
    elif encoding in _EXACT:
        code, channels, _ = _EXACT[encoding]
        dtype, conversion = np.dtype("<>"[bool(message.is_bigendian)] + code), None
    else:
        raise UnreadableError(f"its image encoding {message.encoding!r} is not supported")
    height, width, data = message.height, message.width, np.frombuffer(message.data, np.uint8)
    row_bytes = width * channels * dtype.itemsize
    step = message.step if row_bytes <= message.step <= len(data) // max(height, 1) else row_bytes
    if not 0 < height * step <= len(data):
        raise UnreadableError("an image has fewer bytes than its size needs")
    rows = np.ascontiguousarray(data[: height * step].reshape(height, step)[:, :row_bytes])
    image = rows.view(dtype).reshape(height, width, channels).astype(dtype.name, copy=False)
    if conversion is not None:
        cv2 = video.opencv()
        return np.asarray(cv2.cvtColor(image, getattr(cv2, f"COLOR_{conversion}")))
    return image[..., 0] if channels == 1 else image


def is_compressed_depth(message: Any) -> bool:
    return "compresseddepth" in message.format.lower()


def compressed_depth(message: Any) -> NDArray[Any]:
    """A PNG after a header. Floats were stored as inverse depth, by the header's two constants."""
    data = bytes(message.data)
    if video.still_codec(data[_DEPTH_HEADER_BYTES:]) is None:
        raise UnreadableError(f"its depth format {message.format!r} is not supported")
    levels = depth_png(data[_DEPTH_HEADER_BYTES:])
    if unit_of(message.format) != "m":
        return levels
    scale, offset = np.frombuffer(data[4:_DEPTH_HEADER_BYTES], "<f4")
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(levels > 0, scale / (levels - offset), np.nan).astype(np.float32)
