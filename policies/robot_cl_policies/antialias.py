"""Torch's antialiased bilinear resize of 8-bit images, in numpy, with equal pixels.

OpenCV has no such filter, and a policy that finds keypoints notices the difference.
"""

import functools

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import Image

_MAX_BITS = 22
"""The most fractional bits of a weight, so that a sum of weighted pixels fits 32 bits."""


def resized(image: Image, size: tuple[int, int]) -> Image:
    """Resizes (height, width, 3) to `size`, which is a height and a width."""
    height, width = size
    if image.shape[1] != width:  # Columns first: each pass rounds, so the order matters.
        image = _transposed(_with_rows(_transposed(image), width))
    return image if len(image) == height else _with_rows(image, height)


def _transposed(image: Image) -> Image:
    """Rows are quick to gather only if contiguous, and numpy copies 3-byte pixels slowly."""
    import cv2

    return np.asarray(cv2.transpose(image))


def _with_rows(image: Image, count: int) -> Image:
    # Whole numbers, not a matrix product: that would round otherwise, and BLAS's threads spin.
    sources, weights, bits = _filter(len(image), count)
    total = np.full((count, *image.shape[1:]), 1 << (bits - 1), np.int32)
    for rows, weight in zip(sources, weights, strict=True):
        total += image[rows] * weight[:, None, None]
    return np.asarray(np.minimum(total >> bits, 255), np.uint8)


@functools.lru_cache(maxsize=32)
def _filter(before: int, after: int) -> tuple[NDArray[np.intp], NDArray[np.int32], int]:
    """Returns (taps, after) source rows, their weights, and the bits of the weights' fractions."""
    scale = before / after
    reach = max(scale, 1.0)
    centres = scale * (np.arange(after) + 0.5)
    first = np.maximum(centres - reach + 0.5, 0).astype(np.intp)
    sources = first + np.arange(int(np.ceil(2 * reach)))[:, None]
    weights = np.maximum(1 - np.abs(sources + 0.5 - centres) / reach, 0) * (sources < before)
    weights /= weights.sum(axis=0)
    # As many bits as leave the largest weight within an int16.
    bits = max(n for n in range(_MAX_BITS + 1) if weights.max() * 2**n + 0.5 < 2**15)
    return np.minimum(sources, before - 1), (weights * 2**bits + 0.5).astype(np.int32), bits
