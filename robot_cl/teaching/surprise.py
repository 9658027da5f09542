"""Estimates a policy's uncertainty from how far each plan departs from the previous plan.

It needs only the chunks, so it serves any policy and costs no inference. A generative policy that
varies between samples scores high, as does any policy whose actions do not have their usual effect.
"""

import numpy as np

from robot_cl.control.buffer import EPSILON_S
from robot_cl.core import Chunk, Floats, Spec

_COMPARED_S = 0.2
_SMOOTHING = 0.5
"""How much of the score carries over to the next plan. One surprise alone is often harmless."""
_LOG_OFFSET = 1e-4


class Surprise:
    """Scores the plans of one episode."""

    def __init__(self, spec: Spec) -> None:
        assert spec.action is not None
        # In seconds of travel at full speed, where that is known, so that units do not matter.
        self._scale = np.array([value.max_speed or value.span for value in spec.action.dimensions])
        self._last: Chunk | None = None
        self._level = 0.0

    def forget(self, but: Chunk | None = None) -> None:
        """Resets the score after plans were not followed. The next is compared with `but`."""
        self._last, self._level = but, 0.0

    def score(self, plan: Chunk) -> float | None:
        """Returns the log of the smoothed difference, or None for a first or a repeated plan."""
        if self._last is not None and plan.start <= self._last.start + EPSILON_S:
            return None
        last, self._last = self._last, plan
        if last is None:
            return None
        rows = plan.actions[: max(round(_COMPARED_S / plan.period), 1)]
        predicted = actions_at(last, plan.start + plan.period * np.arange(len(rows)))
        change = float(np.nan_to_num(np.mean(np.abs(rows - predicted) / self._scale), nan=1.0))
        self._level = _SMOOTHING * self._level + (1 - _SMOOTHING) * change
        return float(np.log(self._level + _LOG_OFFSET))


def actions_at(plan: Chunk, moments: Floats) -> Floats:
    """Interpolates a plan at these times. After its end, its last action is repeated."""
    times = plan.start + plan.period * np.arange(len(plan.actions))
    return np.stack([np.interp(moments, times, column) for column in plan.actions.T], axis=1)
