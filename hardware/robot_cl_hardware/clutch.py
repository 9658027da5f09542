"""Couples a leader arm to a follower that is in a different pose."""

from collections.abc import Mapping

import numpy as np

from robot_cl.core import Floats

_DELIBERATE = 0.05
"""The share of its travel that a trigger must move before the grip changes."""
_JITTER = 0.01
_MAX_GAIN = 2.0
"""The most that a trigger's motion is amplified. If more were needed, the jaws stay still."""


class Clutch:
    """The follower goes on from `command`, by as much as the leader moves from `pose`.

    Args:
        triggers: By column, both ends of the leader's travel for each joint that grips.
    """

    def __init__(
        self,
        pose: Floats,
        command: Floats,
        low: Floats,
        high: Floats,
        triggers: Mapping[int, tuple[float, float]],
    ) -> None:
        self._pose, self._command = pose, command
        self._low, self._high = np.minimum(low, command), np.maximum(high, command)
        self._grips = {
            i: _Grip(ends, pose[i], (self._low[i], self._high[i]), command[i])
            for i, ends in triggers.items()
        }

    def follow(self, pose: Floats) -> Floats:
        command: Floats = (self._command + (pose - self._pose)).clip(self._low, self._high)
        for column, grip in self._grips.items():
            command[column] = grip.follow(pose[column])
        return command


class _Grip:
    """Moves the jaws with a trigger. With a fixed offset, they could not open and close fully.

    When the trigger covers a share of its remaining way to an end, the jaws cover the same share
    of theirs. Once the two have met at an end, they stay together.
    """

    def __init__(
        self, ends: tuple[float, float], trigger: float, limits: tuple[float, float], jaws: float
    ) -> None:
        self._ends, self._limits, self._jaws = ends, limits, jaws
        self._share = self._share_of(trigger)
        self._slack, self._rising = _DELIBERATE, False

    def follow(self, trigger: float) -> float:
        share = self._share_of(trigger)
        rising = share > self._share
        # To reverse, the trigger must move by more than jitter, or jitter would loosen a grip.
        goes_on = self._slack == _JITTER and rising == self._rising
        if abs(share - self._share) > (0 if goes_on else self._slack):
            end, way = self._limits[rising], rising - self._share
            if abs(end - self._jaws) <= _MAX_GAIN * abs(way) * np.ptp(self._limits):
                self._jaws = end + (rising - share) / way * (self._jaws - end)
            self._share, self._rising, self._slack = share, rising, _JITTER
        return self._jaws

    def _share_of(self, trigger: float) -> float:
        low, high = self._ends
        return min(max(float((trigger - low) / (high - low)), 0.0), 1.0)
