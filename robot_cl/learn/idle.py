"""Finds a teacher's pauses. A policy that imitates them waits, sees no change, and waits again."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import Dimension, Floats, Spec

_BRISK_RAD_S = 0.25
_BRISK_PER_S = {
    "rad": _BRISK_RAD_S,
    "deg": math.degrees(_BRISK_RAD_S),
    "legacy_deg": math.degrees(_BRISK_RAD_S),
    "normalized": _BRISK_RAD_S * 200 / math.pi,  # -100..100 is taken to span half a turn.
    "m": 0.04,
    "mm": 40.0,
    "fraction": 0.12,
    "percent": 12.0,
}
"""Speeds that no tremor reaches."""
_BRISK_REACH_PER_S = 0.1
"""The same in any other unit, as a share of the furthest that the episode goes in that unit."""
_CREEP = 0.08
"""The slowest steady motion that is told from a pause, as a share of a brisk speed."""
_NEAR_S, _FAR_S = 0.1, 0.5


def busy_steps(spec: Spec, actions: Floats, joints: Floats) -> NDArray[np.bool_]:
    """Marks the steps to keep, given (steps, A) actions and (steps, J) joints in `spec`'s order.

    In a pause, neither the command nor the robot moves. The final standstill is kept, as stopping
    is part of the task. Relative actions are all kept, and so are a robot's that has no joints.
    """
    if spec.action is None or spec.action.mode != "absolute" or not spec.joints:
        return np.ones(len(actions), bool)
    commands = _in_brisk_steps(actions, spec.action.dimensions, spec.rate_hz)
    # A command shows in the next reading.
    readings = _in_brisk_steps(np.vstack([joints[1:], joints[-1:]]), spec.joints, spec.rate_hz)
    values = np.hstack([commands, readings])
    changes = np.nan_to_num(np.diff(values, axis=0, prepend=values[:1]), nan=1)
    # Whatever a pause drifts is kept as whole brisk steps, so that nothing jumps.
    travel = np.abs(changes[:, : commands.shape[1]]).max(axis=1).clip(max=1).cumsum()
    busy: NDArray[np.bool_] = np.diff(np.floor(travel), prepend=0) > 0
    busy |= (np.abs(changes) >= 1).any(axis=1) | _is_steady(values, changes, spec.rate_hz)
    busy[np.flatnonzero(busy).max(initial=0) :] = True
    return busy


def _in_brisk_steps(values: Floats, dimensions: Sequence[Dimension], rate_hz: float) -> Floats:
    """Rescales each column, so that it changes by 1 a step at a brisk speed."""
    units = np.array([dimension.unit for dimension in dimensions])
    reach = np.nan_to_num(np.fmax.reduce(values) - np.fmin.reduce(values))
    speeds = [
        _BRISK_PER_S.get(unit) or _BRISK_REACH_PER_S * reach[units == unit].max() or 1.0
        for unit in units
    ]
    return np.asarray(values * rate_hz / np.array(speeds))


def _is_steady(values: Floats, changes: Floats, rate_hz: float) -> NDArray[np.bool_]:
    """Marks slow motion. Unlike a tremor, it gets somewhere both before and after each step."""
    near, far = (max(round(seconds * rate_hz), 1) for seconds in (_NEAR_S, _FAR_S))
    steps = np.arange(len(values))

    def moves(path: Floats, back: int, forth: int) -> NDArray[np.bool_]:
        first, last = ((steps + shift).clip(0, len(path) - 1) for shift in (-back, forth))
        return np.asarray(np.abs(path[last] - path[first]).max(axis=1) > _CREEP * (last - first))

    # Without the brisk steps, or the gap between two key presses would count as slow motion.
    slow = np.where(np.abs(changes) < 1, changes, 0).cumsum(axis=0)
    return moves(slow, near + 1, near) & moves(values, far, 0) & moves(values, 1, far - 1)
