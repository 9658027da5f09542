"""How unsure a policy seems: how far each plan departs from what the one before foresaw.

It needs only the chunks, so it serves any policy and costs no inference. A generative policy that
wavers between samples scores high, as does any policy whose actions do not have their usual effect.
"""

import numpy as np

from robot_cl.control.buffer import EPSILON_S
from robot_cl.core import Chunk, Floats, Spec

_COMPARED_S = 0.2
_MEMORY = 0.5
"""How much of the score carries over to the next plan. One surprise alone is often harmless."""
_FLOOR = 1e-4


class Surprise:
    """Follows one episode's plans."""

    def __init__(self, spec: Spec) -> None:
        assert spec.action is not None
        # In seconds of travel at full speed, where that is known, so that units do not matter.
        self._scale = np.array([value.max_speed or value.span for value in spec.action.dimensions])
        self._last: Chunk | None = None
        self._level = 0.0

    def forget(self, but: Chunk | None = None) -> None:
        """Starts afresh, as when the plans so far were not followed."""
        self._last, self._level = but, 0.0

    def score(self, plan: Chunk) -> float | None:
        """Returns None for a plan that it has seen, or that has none before it."""
        if self._last is not None and plan.start <= self._last.start + EPSILON_S:
            return None
        last, self._last = self._last, plan
        if last is None:
            return None
        rows = plan.actions[: max(round(_COMPARED_S / plan.period), 1)]
        foreseen = actions_at(last, plan.start + plan.period * np.arange(len(rows)))
        change = float(np.nan_to_num(np.mean(np.abs(rows - foreseen) / self._scale), nan=1.0))
        self._level = _MEMORY * self._level + (1 - _MEMORY) * change
        return float(np.log(self._level + _FLOOR))


def actions_at(plan: Chunk, moments: Floats) -> Floats:
    """Interpolates a plan. Past its end, its last action stands."""
    times = plan.start + plan.period * np.arange(len(plan.actions))
    return np.stack([np.interp(moments, times, column) for column in plan.actions.T], axis=1)
