"""Finds the hand in a wrist camera's picture: it stands still while the scene moves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from robot_cl.core import Floats, Image
from robot_cl.core.opencv import opencv
from robot_cl.learn.data.aims.clip import SIDE, Clip, Mask
from robot_cl.learn.data.aims.template import common_template, surroundings

_MIN_MOVES = 10
_MIN_CLARITY = 0.65
"""How much less often the pixels of a held object must change than the scene's, as a fraction.

Textured desks give 0.67 to 0.84, and plain or striped tables up to 0.64."""
_OBJECT_PX = 4


@dataclass(frozen=True)
class Hand:
    middle: float
    """The command between open and closed."""
    closes_upward: bool
    grasp_point: Floats
    """Where a held object is: x and y, in pixels."""
    template: Floats
    """The template of an object that is about to be grasped."""
    scene: Mask
    """(2, SIDE, SIDE): the pixels that show the scene, with the gripper open and closed."""


def find_hand(clips: Sequence[Clip]) -> Hand | None:
    """Returns None for a fixed camera, a scene without texture, or a task that carries nothing."""
    middle = float(np.median([(clip.grip.min() + clip.grip.max()) / 2 for clip in clips]))
    # Grippers differ in which way they close. The right way makes an object appear.
    ways = [way for upward in (False, True) if (way := _survey(clips, middle, upward))]
    way = max(ways, key=lambda each: each.held.max(), default=None)
    if way is None or way.held.max() < _MIN_CLARITY:
        return None
    closes_upward, opened, closed, held, pregrasp = way
    y, x = map(int, np.unravel_index(held.argmax(), held.shape))
    scene = np.stack([_scene(opened, margin=1), _scene(closed, margin=2)])
    # An object that is about to be grasped hardly moves in the picture, but is part of the scene.
    rows, columns = np.indices((SIDE, SIDE))
    scene[0] |= np.hypot(columns - x, rows - y) <= 2 * _OBJECT_PX
    point = np.array([x, y], float)
    template = common_template([surroundings(frame, point) for frame in pregrasp])
    return Hand(middle, closes_upward, point, template, scene)


class _Survey(NamedTuple):
    closes_upward: bool
    opened: Floats
    closed: Floats
    held: Floats
    pregrasp: list[Image]


def _survey(clips: Sequence[Clip], middle: float, closes_upward: bool) -> _Survey | None:
    """Compares the carries with the open runs that lead up to them."""
    changes: tuple[list[Mask], list[Mask]] = [], []
    pregrasp = []
    for clip in clips:
        if carries := clip.carries(clip.closed_runs(middle, closes_upward)):
            pregrasp += [clip.frames[clip.pregrasp(carry, middle)] for carry in carries]
            runs = clip.runs(middle)
            open_runs = runs[runs.index(carries[-1]) - 1 :: -2]
            for found, some in zip(changes, (open_runs, carries), strict=True):
                found.extend(mask for run in some for _, mask in clip.moves(run))
    if min(map(len, changes)) < _MIN_MOVES:
        return None
    opened, closed = map(_activity, changes)
    return _Survey(closes_upward, opened, closed, _held(opened, closed), pregrasp)


def _activity(changes: Sequence[Mask]) -> Floats:
    """Returns how often each pixel changes, from 0 to 1 for a typical one of the scene."""
    shares = np.mean(changes, axis=0)
    return np.asarray((shares / np.quantile(shares, 0.7)).clip(max=1))


def _held(opened: Floats, closed: Floats) -> Floats:
    """Scores each pixel as a held object. The edges count less, as closed jaws stand there."""
    inward = np.sin(np.linspace(0, np.pi, SIDE))
    stilled = opencv().GaussianBlur(opened - closed, (0, 0), _OBJECT_PX)
    return np.asarray(stilled * inward * inward[:, None])


def _scene(activity: Floats, margin: int) -> Mask:
    """Marks the scene, except within `margin` pixels of the hand, where flow is blurred."""
    cv2 = opencv()
    moving = (cv2.GaussianBlur(activity, (0, 0), 1.5) > 0.5).astype(np.uint8)
    return np.asarray(cv2.erode(moving, np.ones((2 * margin + 1,) * 2)), bool)
