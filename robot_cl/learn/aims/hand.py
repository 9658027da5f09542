"""Finds the hand in a wrist camera's picture: it stands still while all else streams past."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from robot_cl.core import Floats
from robot_cl.core.opencv import opencv
from robot_cl.learn.aims.clip import SIDE, Clip, Mask
from robot_cl.learn.aims.template import common_look, surroundings

_LEAST_MOVES = 10
_LEAST_CLARITY = 0.5
"""How much less often the pixels of a held object must change than the scene's, as a share."""
_OBJECT_PX = 4


@dataclass(frozen=True)
class Hand:
    middle: float
    """The command between open and closed."""
    closes_upward: bool
    grasp_point: Floats
    """Where a held object is: x and y, in pixels."""
    look: Floats
    """That of an object that is about to be grasped."""
    scene: Mask
    """(2, SIDE, SIDE): the pixels that show the scene, with the gripper open and closed."""


def find_hand(clips: Sequence[Clip]) -> Hand | None:
    """Returns None for a fixed camera, a scene without texture, or a task that carries nothing."""
    middle = float(np.median([(clip.grip.min() + clip.grip.max()) / 2 for clip in clips]))
    changes: dict[bool, list[Mask]] = {False: [], True: []}
    for clip in clips:
        for spell in clip.spells(middle):
            changes[bool(clip.grip[spell.start] > middle)] += dict(clip.moves(spell)).values()
    if min(map(len, changes.values())) < _LEAST_MOVES:
        return None
    low, high = map(_activity, changes.values())
    # Grippers differ in which way they close. The right way makes an object appear.
    closes_upward = bool(_held(low, high).max() > _held(high, low).max())
    opened, closed = (low, high) if closes_upward else (high, low)
    held = _held(opened, closed)
    if held.max() < _LEAST_CLARITY:
        return None
    y, x = map(int, np.unravel_index(held.argmax(), held.shape))
    scene = np.stack([_scene(opened, margin=1), _scene(closed, margin=2)])
    # An object that is about to be grasped hardly moves in the picture, but is part of the scene.
    rows, columns = np.indices((SIDE, SIDE))
    scene[0] |= np.hypot(columns - x, rows - y) <= 2 * _OBJECT_PX
    point = np.array([x, y], float)
    views = [
        surroundings(clip.frames[clip.poised(spell, middle)], point)
        for clip in clips
        for spell in clip.closed_spells(middle, closes_upward)
    ]
    return Hand(middle, closes_upward, point, common_look(views), scene) if views else None


def _activity(changes: Sequence[Mask]) -> Floats:
    """Returns how often each pixel changes, from 0 to 1 for a typical one of the scene."""
    shares = np.mean(changes, axis=0)
    return np.asarray((shares / np.quantile(shares, 0.7)).clip(max=1))


def _held(opened: Floats, closed: Floats) -> Floats:
    """A jaw that has closed stands still too, but it reaches in from the picture's edge."""
    inward = np.sin(np.linspace(0, np.pi, SIDE))
    stilled = opencv().GaussianBlur(opened - closed, (0, 0), _OBJECT_PX)
    return np.asarray(stilled * inward * inward[:, None])


def _scene(activity: Floats, margin: int) -> Mask:
    """Optical flow is blurred within `margin` pixels of the hand."""
    cv2 = opencv()
    moving = (cv2.GaussianBlur(activity, (0, 0), 1.5) > 0.5).astype(np.uint8)
    return np.asarray(cv2.erode(moving, np.ones((2 * margin + 1,) * 2)), bool)
