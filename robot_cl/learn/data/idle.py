"""Finds a teacher's pauses. A policy that imitates them waits, sees no change, and waits again."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import ActionSpec, Dimension, Floats, Spec

_FAST_RAD_S = 0.25
_FAST_PER_S = {
    "rad": _FAST_RAD_S,
    "deg": math.degrees(_FAST_RAD_S),
    "legacy_deg": math.degrees(_FAST_RAD_S),
    "normalized": _FAST_RAD_S * 200 / math.pi,  # -100..100 is taken to span half a turn.
    "m": 0.04,
    "mm": 40.0,
    "fraction": 0.12,
    "percent": 12.0,
}
"""In each unit, a speed that no tremor reaches."""
_MIN_STEADY_SPEED = 0.08
"""The slowest steady motion that is not taken for a pause, as a fraction of a fast speed."""
_NEAR_S, _FAR_S = 0.1, 0.5


def are_positions(action: ActionSpec) -> bool:
    """Whether each action is an absolute position in a known unit."""
    return action.mode == "absolute" and all(d.unit in _FAST_PER_S for d in action.dimensions)


def busy_steps(spec: Spec, actions: Floats, joints: Floats) -> NDArray[np.bool_]:
    """Marks the steps to keep, given (steps, A) actions and (steps, J) joints in `spec`'s order.

    In a pause, neither the command nor the robot moves. The final standstill is kept, as stopping
    is part of the task. Actions that are not positions in known units are all kept, since a
    constant one may mean a steady speed.
    """
    action, rate_hz = spec.action, spec.rate_hz
    if action is None or not are_positions(action):
        return np.ones(len(actions), bool)
    commands = _in_fast_steps(actions, action.dimensions, rate_hz)
    near, far = (max(round(seconds * rate_hz), 1) for seconds in (_NEAR_S, _FAR_S))
    changes = np.nan_to_num(np.diff(commands, axis=0, prepend=commands[:1]), nan=1)

    # The drift during a pause is kept as whole fast steps, so that nothing jumps.
    travel = np.abs(changes).max(axis=1).clip(max=1).cumsum()
    busy: NDArray[np.bool_] = np.diff(np.floor(travel), prepend=0) > 0
    # Unlike a tremor, slow motion gets somewhere both before and after each step. Fast steps do
    # not count near by, or the gap between two key presses would pass for it.
    slow = np.where(np.abs(changes) < 1, changes, 0).cumsum(axis=0)
    around = _speed(slow, near + 1, near), _speed(commands, far, 0), _speed(commands, 1, far - 1)
    busy |= np.minimum.reduce(around) > _MIN_STEADY_SPEED
    # The teacher may be waiting for the robot, as for a gripper to close.
    busy |= _speed(_in_fast_steps(joints, spec.joints, rate_hz), 0, near) >= 1
    busy[np.flatnonzero(busy).max(initial=0) :] = True
    return busy


def _in_fast_steps(values: Floats, dimensions: Sequence[Dimension], rate_hz: float) -> Floats:
    """Returns the columns that are positions, scaled to change by 1 per step at a fast speed."""
    speeds = np.array([_FAST_PER_S.get(dimension.unit, 0.0) for dimension in dimensions])
    return np.asarray(values[:, speeds > 0] * rate_hz / speeds[speeds > 0])


def _speed(path: Floats, back: int, ahead: int) -> Floats:
    """Returns the fastest column's net change per step, from `back` steps ago to `ahead` ahead."""
    steps = np.arange(len(path))
    first, last = ((steps + shift).clip(0, len(path) - 1) for shift in (-back, ahead))
    distances = np.abs(path[last] - path[first]).max(axis=1, initial=0)
    return np.asarray(distances / np.maximum(last - first, 1))
