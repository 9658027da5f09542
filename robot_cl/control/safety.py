"""The last check before a command reaches the robot, whoever chose it."""

from collections.abc import Iterable

import numpy as np

from robot_cl.core import Floats, InputError, Observation, Spec
from robot_cl.core.spec import UNITS


class Safety:
    """Keeps one episode's commands inside the spec's position and speed limits.

    A joint that starts outside its range is walked back at its speed limit, not snapped.
    """

    def __init__(self, spec: Spec, max_sensor_age_s: float) -> None:
        if spec.action is None:
            raise InputError("This robot's spec has no actions, so it cannot be driven.")
        values = spec.action.dimensions
        for value in (*spec.joints, *values):
            if value.unit not in UNITS:
                raise InputError(
                    f"Refusing to move: the unit of {value.name} is {value.unit!r}. "
                    f"Give it one of {', '.join(UNITS)} in the robot's spec."
                )
        self._relative = spec.action.mode == "relative"
        self._period = 1 / spec.rate_hz
        self._max_sensor_age_s = max_sensor_age_s
        self._low = _limits((value.low for value in values), -np.inf)
        self._high = _limits((value.high for value in values), np.inf)
        self._max_speed = _limits((value.max_speed for value in values), np.inf)

        # The action values that a joint of the same name and unit measures.
        columns = {(joint.name, joint.unit): i for i, joint in enumerate(spec.joints)}
        self._measured = [
            i for i, value in enumerate(values) if (value.name, value.unit) in columns
        ]
        self._columns = [columns[values[i].name, values[i].unit] for i in self._measured]
        self._joint_low = _limits((spec.joints[i].low for i in self._columns), -np.inf)
        self._joint_high = _limits((spec.joints[i].high for i in self._columns), np.inf)
        self._previous: Floats | None = None
        self._previous_time = -np.inf

    def bound(self, action: Floats) -> Floats | None:
        """Returns `action` within the position limits, or None if it is not finite."""
        action = np.asarray(action, dtype=np.float64)
        if action.shape != self._low.shape:
            raise InputError(
                f"Got an action of shape {action.shape}, but the robot takes {self._low.shape}."
            )
        if not np.isfinite(action).all():
            return None
        return _clip(action, self._low, self._high)

    def filter(self, action: Floats, observation: Observation, now: float) -> Floats | None:
        """Returns the command to send, or None if the robot must hold."""
        command = self.bound(action)
        if command is None or not self._trustworthy(observation, now):
            return None
        # Time spent holding or stalled earns no longer a stride; an early tick earns a shorter.
        elapsed = min(max(now - self._previous_time, 1e-9), self._period)
        stride = self._max_speed * elapsed
        if self._relative:
            joints = observation.joints[self._columns]
            command[self._measured] = _clip(
                command[self._measured], self._joint_low - joints, self._joint_high - joints
            )
            command = _clip(_clip(command, self._low, self._high), -stride, stride)
        else:
            if self._previous is None:
                self._previous = command.copy()
                self._previous[self._measured] = observation.joints[self._columns]
            command = _clip(command, self._previous - stride, self._previous + stride)
        self._previous, self._previous_time = command.copy(), now
        return command

    def _trustworthy(self, observation: Observation, now: float) -> bool:
        oldest = min(observation.capture_times.values())
        return now - oldest <= self._max_sensor_age_s and bool(
            np.isfinite(observation.joints).all()
        )


def _limits(values: Iterable[float | None], unlimited: float) -> Floats:
    return np.array([unlimited if value is None else value for value in values], dtype=np.float64)


def _clip(values: Floats, low: Floats, high: Floats) -> Floats:
    """As `np.clip`, at a third of its cost on arrays this small."""
    clipped: Floats = np.minimum(np.maximum(values, low), high)
    return clipped
