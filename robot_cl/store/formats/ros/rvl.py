"""Decodes RVL, the run-length and variable-length code for depth (Wilson, 2017).

It is a series of numbers: how many pixels are zero, how many are not, each of those as its
difference from the one before, and so on.
"""

import numpy as np
from numpy.typing import NDArray

from robot_cl.store.formats.recording import UnreadableError
from robot_cl.store.formats.tensors import MAX_READING_BYTES

_SIZE_BYTES = 8
_MAX_DIGITS = 10
"""Ten octal digits hold any run of an image that is within the limit."""
_DAMAGED = "an RVL depth image is damaged"


def decode(data: bytes) -> NDArray[np.uint16]:
    """Decodes an image that begins with its width and height, as image_transport writes it."""
    width, height = (int.from_bytes(data[at : at + 4], "little") for at in (0, 4))
    if len(data) < _SIZE_BYTES or not 0 < 2 * width * height <= MAX_READING_BYTES:
        raise UnreadableError(_DAMAGED)
    numbers = _numbers(data[_SIZE_BYTES:])
    heads, stop = _run_heads(numbers, width * height)
    runs = np.add.outer(heads, [0, 1]).reshape(-1)
    folded = np.delete(numbers[:stop], runs)  # Differences of 0, -1, 1, ... are 0, 1, 2, ...
    image = np.zeros(width * height, np.uint16)
    has_depth = np.tile([False, True], len(heads)).repeat(numbers[runs])
    image[has_depth] = np.cumsum((folded >> 1) ^ -(folded & 1), dtype=np.uint16)
    return image.reshape(height, width)


def _numbers(data: bytes) -> NDArray[np.int32]:
    """Each nibble is an octal digit, lowest first, and a top bit that says whether more follow."""
    pairs = np.frombuffer(data, "<u4", len(data) // 4).astype(">u4").view(np.uint8)
    nibbles = np.stack([pairs >> 4, pairs & 15], axis=1).reshape(-1)
    ends = np.flatnonzero(nibbles < 8)
    lengths = np.diff(ends, prepend=-1)
    numbers: NDArray[np.int32] = nibbles[ends].astype(np.int32)
    longer = np.flatnonzero(lengths > 1)
    for back in range(1, _MAX_DIGITS):
        numbers[longer] = numbers[longer] << 3 | nibbles[ends[longer] - back] & 7
        longer = longer[lengths[longer] > back + 1]
    if len(longer):
        raise UnreadableError(_DAMAGED)
    return numbers


def _run_heads(numbers: NDArray[np.int32], pixels: int) -> tuple[list[int], int]:
    """Returns where each pair of counts is among the numbers, and where the image ends."""
    view, heads, at, total = numbers.data, list[int](), 0, len(numbers)
    while pixels > 0 and at + 1 < total:
        heads.append(at)
        pixels -= view[at] + view[at + 1]
        at += 2 + view[at + 1]
    if pixels or at > total:
        raise UnreadableError(_DAMAGED)
    return heads, at
