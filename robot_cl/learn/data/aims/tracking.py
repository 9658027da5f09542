"""Follows what was grasped, and where it was put, back in time by optical flow."""

from typing import Any

import numpy as np

from robot_cl.core import Floats
from robot_cl.core.opencv import opencv
from robot_cl.learn.data.aims.clip import SIDE, Clip, Mask
from robot_cl.learn.data.aims.hand import Hand
from robot_cl.learn.data.aims.template import offset, surroundings

NOWHERE = np.array([np.inf, np.inf, 0, 0], np.float32)
"""The aim of a step that has none."""

_PIXELS = np.indices((SIDE, SIDE), np.float32)[::-1].transpose(1, 2, 0)
_NEAR_PX, _AROUND_PX = 3, 24
_LOST = 0.7
"""The track is lost if flow leaves this fraction of the change unexplained, over three moves."""


def track(clip: Clip, hand: Hand) -> Floats:
    """Returns (steps, 4) aims, as `Batch.aims` has them."""
    aims = np.full((len(clip.grip), 4), np.nan, np.float32)
    closed = clip.closed_runs(hand.middle, hand.closes_upward)
    carries = clip.carries(closed)
    if not carries:
        return aims
    start = 0
    for run in closed[: closed.index(carries[-1]) + 1]:
        pregrasp = max(clip.pregrasp(run, hand.middle), start)
        view = surroundings(clip.frames[pregrasp], hand.grasp_point)
        target = hand.grasp_point + offset(view, hand.template)
        aims[start : pregrasp + 1] = _follow(clip, hand, range(start, pregrasp + 1), target, False)
        aims[pregrasp : run.start] = aims[pregrasp]
        # A grasp that is given up looks like any other, so it has no label. With one, the policy
        # would let go of some good grasps again and again.
        if run in carries:
            aims[run] = _follow(clip, hand, run, hand.grasp_point, True)
        start = run.stop
    aims[start:] = NOWHERE
    return aims


def _follow(clip: Clip, hand: Hand, leg: range, end: Floats, carrying: bool) -> Floats:
    """Returns aims at the point that ends at the pixel `end`, or NaN from where it is lost."""
    steps, points, misfits, lost = [leg[-1]], [np.append(end, 0)], [0.0, 0.0], False
    scene, flow = hand.scene[int(carrying)], _dense_flow()
    pixels = _PIXELS[scene]
    for step, _ in clip.moves(leg):
        shifts = flow.calc(clip.grey(steps[-1]), clip.grey(step), None)
        misfits.append(_misfit(clip, steps[-1], step, shifts, scene))
        lost = sum(misfits[-3:]) / 3 > _LOST or any(step < g <= steps[-1] for g in clip.gaps)
        if lost:
            break
        points.append(points[-1] + _motion(pixels - points[-1][:2], shifts[scene]))
        steps.append(step)
    x, y, angle = (
        np.interp(leg, steps[::-1], values, left=np.nan if lost else None)
        for values in np.transpose(points[::-1])
    )
    place = (np.array([x, y]) + 0.5) * 2 / SIDE - 1
    return np.stack([*place, np.full(len(leg), carrying), angle], axis=1)


def _motion(offsets: Floats, shifts: Floats) -> Floats:
    """Returns how a point moves in x and y and turns, given the flow at offsets from it.

    Behind the hand or out of the picture, it moves as the nearest scenery does.
    """
    squares = np.square(offsets).sum(axis=1)
    near, around = (squares + _NEAR_PX**2) ** -3, (squares + _AROUND_PX**2) ** -3
    arms = offsets - around @ offsets / around.sum()
    moment = around @ (arms[:, 0] * shifts[:, 1] - arms[:, 1] * shifts[:, 0])
    return np.append(near @ shifts / near.sum(), moment / (around @ np.square(arms).sum(axis=1)))


def _misfit(clip: Clip, later: int, earlier: int, shifts: Floats, scene: Mask) -> float:
    cv2, wanted, source = opencv(), clip.brightness(later), clip.brightness(earlier)
    moved = cv2.remap(source, _PIXELS + shifts, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    left, whole = (np.abs(each - wanted)[scene].sum() for each in (moved, source))
    return float(left / max(whole, 1e-6))


def _dense_flow() -> Any:
    """DIS (Kroeger et al., 2016), at full resolution, as objects are only a few pixels wide."""
    cv2 = opencv()
    flow = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    flow.setFinestScale(0)
    flow.setVariationalRefinementIterations(3)
    return flow
