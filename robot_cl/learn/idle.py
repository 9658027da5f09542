"""Finds a teacher's pauses. A policy that imitates them waits, sees no change, and waits again."""

import math

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import Floats, Spec

_SLOW_RAD_S = 0.25
_SLOW_PER_S = {
    "rad": _SLOW_RAD_S,
    "deg": math.degrees(_SLOW_RAD_S),
    "legacy_deg": math.degrees(_SLOW_RAD_S),
    "normalized": _SLOW_RAD_S * 200 / math.pi,  # -100..100 is taken to span half a turn.
    "m": 0.04,
    "mm": 40.0,
    "fraction": 0.12,
    "percent": 12.0,
}


def busy_steps(spec: Spec, actions: Floats) -> NDArray[np.bool_]:
    """Marks the steps to keep, given (steps, A) actions in the order of `spec`.

    Slow motion is thinned until it is no longer slow, so a pause vanishes but nothing jumps. The
    final standstill is kept, as stopping is part of the task. Actions that are not positions in
    known units are all kept.
    """
    slow = [_SLOW_PER_S.get(v.unit) for v in spec.action.dimensions] if spec.action else [None]
    if None in slow or (spec.action and spec.action.mode != "absolute"):
        return np.ones(len(actions), bool)
    changes = np.abs(np.diff(actions, axis=0, prepend=actions[:1])) * spec.rate_hz / np.array(slow)
    progress = np.nan_to_num(changes.max(axis=1), nan=1).clip(max=1).cumsum()
    busy: NDArray[np.bool_] = np.diff(np.floor(progress), prepend=0) > 0
    busy[np.flatnonzero(busy).max(initial=0) :] = True
    return busy
