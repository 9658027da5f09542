"""Finds the object between open jaws to a pixel, by what it looks like in every grasp.

Teachers miss its centre by a few millimetres, and a policy must see those misses to correct them.
"""

from collections.abc import Sequence

import numpy as np

from robot_cl.core import Floats, Image
from robot_cl.core.opencv import opencv

_RADIUS_PX, _REACH_PX = 14, 8
_OFFSETS = np.indices((2 * _REACH_PX + 1,) * 2)[::-1].reshape(2, -1).T - _REACH_PX
_PULL = 0.002
"""The correlation that a match loses for each square pixel of its distance from the usual place."""
_MIN_CORRELATION = 0.3
_ROUNDS = 4


def surroundings(frame: Image, point: Floats) -> Floats:
    """Returns the colours and edges around a point. Shadows change both less than brightness."""
    cv2, side = opencv(), 2 * (_RADIUS_PX + _REACH_PX) + 1
    logs = np.log(frame.astype(np.float32) + 8)
    smooth = cv2.GaussianBlur(logs, (0, 0), 0.8)
    slopes = sum(cv2.Sobel(smooth, -1, *axis) ** 2 for axis in ((1, 0), (0, 1)))
    logs -= logs.mean(axis=(0, 1))
    layers = np.dstack([4 * logs - 3 * logs.mean(axis=2, keepdims=True), np.sum(slopes, 2) ** 0.25])
    x, y = point.astype(int)
    padded = np.pad(layers, [(side // 2,) * 2] * 2 + [(0, 0)], "edge")
    return padded[y : y + side, x : x + side]


def common_template(views: Sequence[Floats]) -> Floats:
    """Aligns several `surroundings` with their mean, repeatedly, and returns that mean."""
    offsets = np.zeros((len(views), 2), int)
    for _ in range(_ROUNDS):
        template = np.mean([*map(_middle, views, offsets)], axis=0)
        found = np.array([offset(view, template) for view in views])
        offsets = np.rint(found - found.mean(axis=0)).astype(int).clip(-_REACH_PX, _REACH_PX)
    return np.asarray(np.mean([*map(_middle, views, offsets)], axis=0))


def offset(view: Floats, template: Floats) -> Floats:
    """Returns x and y from the centre of `surroundings`. Zero, if nothing there is like it."""
    cv2 = opencv()
    scores = cv2.matchTemplate(view, template, cv2.TM_CCOEFF_NORMED).ravel()
    best = np.argmax(scores - _PULL * np.square(_OFFSETS).sum(axis=1))
    return np.asarray(_OFFSETS[best] * (scores[best] >= _MIN_CORRELATION))


def _middle(view: Floats, shift: Floats) -> Floats:
    (x, y), side = (_REACH_PX + shift).astype(int), 2 * _RADIUS_PX + 1
    return view[y : y + side, x : x + side]
