"""Reads sensor_msgs' Image, from a bag or live. Anything but RGB needs OpenCV."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from robot_cl.core.opencv import opencv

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
    "mono16": ("u2", 1, "unknown"),
    "16sc1": ("i2", 1, "unknown"),
    "32sc1": ("i4", 1, "unknown"),
    "64fc1": ("f8", 1, "unknown"),
    "rgb16": ("u2", 3, "unknown"),
    "bgr16": ("u2", 3, "unknown"),
}


def unit_of(encoding: str) -> str:
    """Takes an Image's encoding, or a CompressedImage's format, which starts with one."""
    return _EXACT.get(encoding.partition(";")[0].strip().lower(), ("unknown",))[-1]


def raw_image(message: Any) -> NDArray[Any]:
    """Returns 8-bit images as RGB, and deeper ones as they are. Raises `ValueError`."""
    encoding = message.encoding.lower()
    if encoding in _TO_RGB:
        dtype, (channels, conversion) = np.dtype(np.uint8), _TO_RGB[encoding]
    elif encoding in _EXACT:
        code, channels, _ = _EXACT[encoding]
        dtype, conversion = np.dtype("<>"[bool(message.is_bigendian)] + code), None
    else:
        raise ValueError(f"its image encoding {message.encoding!r} is not supported")
    height, width, data = message.height, message.width, np.frombuffer(message.data, np.uint8)
    row_bytes = width * channels * dtype.itemsize
    step = message.step if row_bytes <= message.step <= len(data) // max(height, 1) else row_bytes
    if not 0 < height * step <= len(data):
        raise ValueError("an image has fewer bytes than its size needs")
    rows = np.ascontiguousarray(data[: height * step].reshape(height, step)[:, :row_bytes])
    image = rows.view(dtype).reshape(height, width, channels).astype(dtype.name, copy=False)
    if conversion is not None:
        cv2 = opencv()
        return np.asarray(cv2.cvtColor(image, getattr(cv2, f"COLOR_{conversion}")))
    return image[..., 0] if channels == 1 else image
