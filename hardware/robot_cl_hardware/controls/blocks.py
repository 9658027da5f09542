"""Draws a picture in a terminal's 256 colours, with two pixels to a character."""

import itertools
import math

import numpy as np

from robot_cl.core import Image

_CUBE_STEPS = (48, 115, 155, 195, 235)
"""Half way between the palette's six levels of red, green and blue."""
_GREYISH = 32


def block_rows(image: Image, columns: int, rows: int) -> list[str]:
    """Returns the image as at most `rows` rows of text, each at most `columns` wide."""
    factor = math.ceil(max(image.shape[1] / columns, image.shape[0] / (2 * rows)))
    colors = _palette(_shrunk(image, factor)).tolist()
    return [_row(upper, lower) for upper, lower in zip(colors[::2], colors[1::2], strict=False)]


def _shrunk(image: Image, factor: int) -> Image:
    """Keeps each square's pixel that is least like the background. A mean loses thin lines."""
    height, width = image.shape[0] // factor, image.shape[1] // factor
    squares = image[: height * factor, : width * factor].reshape(height, factor, width, factor, 3)
    squares = squares.swapaxes(1, 2).reshape(height, width, factor * factor, 3)
    background = np.median(image[::8, ::8], axis=(0, 1)).astype(np.float32)
    boldest = (np.abs(squares - background) @ np.ones(3, np.float32)).argmax(axis=2)
    return np.take_along_axis(squares, boldest[..., None, None], axis=2)[:, :, 0]


def _palette(image: Image) -> Image:
    cube = 16 + np.digitize(image, _CUBE_STEPS) @ np.array([36, 6, 1])
    grey = 232 + ((image.mean(axis=2) - 3) // 10).clip(0, 23)
    return np.where(np.ptp(image, axis=2) < _GREYISH, grey, cube).astype(np.uint8)


def _row(upper: list[int], lower: list[int]) -> str:
    runs = itertools.groupby(zip(upper, lower, strict=True))
    cells = (f"\x1b[38;5;{top};48;5;{under}m" + "▀" * len(list(run)) for (top, under), run in runs)
    return "".join(cells) + "\x1b[0m"
