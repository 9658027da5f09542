"""What remains of a robot's old plan when it asks for a new one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import Floats, Request

_EPSILON_S = 1e-6


@dataclass(frozen=True)
class Overlap:
    """The first rows of a new chunk, as the old plan has them."""

    actions: Floats
    """(rows, A), in the spec's order and units."""
    delay: int
    """How many of the rows are due before the new chunk arrives."""


def overlap(request: Request, period: float, horizon: int) -> Overlap | None:
    """Reads `pending` at the new chunk's times, as the control loop would run it."""
    pending = request.pending
    # Guided by a broken plan, the next would be broken too, and so on for ever.
    if pending is None or not request.delay_s > 0 or not np.isfinite(pending.actions).all():
        return None
    since_start = request.observation.time - pending.start + period * np.arange(horizon)
    rows = since_start[since_start + _EPSILON_S < pending.end - pending.start] / pending.period
    if not len(rows) or not len(pending.actions):
        return None
    known = np.arange(len(pending.actions))
    actions = np.stack([np.interp(rows, known, column) for column in pending.actions.T], axis=1)
    return Overlap(actions, math.ceil(min((request.delay_s - _EPSILON_S) / period, len(rows))))


def padded(overlaps: Sequence[Overlap | None], horizon: int, width: int) -> NDArray[np.float32]:
    """Returns (B, horizon, width) actions, which are zero where there is no old plan."""
    actions = np.zeros((len(overlaps), horizon, width), np.float32)
    for rows, each in zip(actions, overlaps, strict=True):
        if each is not None:
            rows[: len(each.actions)] = each.actions
    return actions
