"""Packets between a job, the server and the page: two lengths, JSON, and then any pictures."""

import json
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from robot_cl.core import Image
from robot_cl.core.opencv import opencv
from robot_cl.store.builder import is_large

LENGTHS = struct.Struct("!II")
_JPEG_QUALITY = 85


def to_json(value: Any) -> str:
    """Returns JSON with null for NaN and infinity, which browsers refuse."""
    try:
        return json.dumps(value, default=str, allow_nan=False, separators=(",", ":"))
    except ValueError:
        return to_json(json.loads(json.dumps(value, default=str), parse_constant=lambda _: None))


def pack(message: Mapping[str, Any], pictures: bytes = b"") -> bytes:
    text = to_json(message).encode()
    return LENGTHS.pack(len(text), len(pictures)) + text + pictures


def picture(image: Image) -> bytes:
    """Returns a JPEG, or a PNG if the image is so small that it is shown pixel by pixel."""
    cv2 = opencv()
    bgr = cv2.cvtColor(np.ascontiguousarray(image), cv2.COLOR_RGB2BGR)
    if is_large(*image.shape[:2]):
        return bytes(cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1])
    return bytes(cv2.imencode(".png", bgr)[1])
