"""The last check before a command reaches the robot, whoever chose it."""

import math
from collections.abc import Iterable

import numpy as np

from robot_cl.core import ActionSpec, Floats, InputError, Observation, Spec
from robot_cl.core.spec import UNITS


class Safety:
    """Keeps one episode's commands inside the position and speed limits of actions and joints.

    A joint that starts outside its range is walked back at its speed limit, not snapped.

    Args:
        ramp: The share of the speed limits that applies on the way to a first target: at the
            start, and after a hold of over `max_sensor_age_s`.

    Raises:
        InputError: If the spec leaves a unit unknown, or a limit impossible to enforce.
    """

    def __init__(self, spec: Spec, max_sensor_age_s: float, ramp: float = 1.0) -> None:
        action = _checked_action(spec)
        values = action.dimensions
        self._relative = action.mode == "relative"
        self._period = 1 / spec.rate_hz
        self._max_sensor_age_s = max_sensor_age_s
        self._ramp, self._ramp_left_s = ramp, 0.0

        # For each action value, the joint reading that measures it, if there is one.
        columns = {(joint.name, joint.unit): i for i, joint in enumerate(spec.joints)}
        found = [columns.get((value.name, value.unit)) for value in values]
        self._measured = np.flatnonzero([column is not None for column in found])
        self._columns = np.array([column for column in found if column is not None], np.intp)
        joints = [None if column is None else spec.joints[column] for column in found]

        self._low = _limits((value.low for value in values), -np.inf)
        self._high = _limits((value.high for value in values), np.inf)
        self._joint_low = _limits((joint.low if joint else None for joint in joints), -np.inf)
        self._joint_high = _limits((joint.high if joint else None for joint in joints), np.inf)
        self._max_speed = np.minimum(
            _limits((value.max_speed for value in values), np.inf),
            _limits((joint.max_speed if joint else None for joint in joints), np.inf),
        )
        self._is_tied = np.isfinite(self._max_speed) & [not value.is_gripper for value in values]
        if not self._relative:
            self._low = np.maximum(self._low, self._joint_low)
            self._high = np.minimum(self._high, self._joint_high)

        self._previous: Floats = np.zeros(len(values))
        self._previous_time = -np.inf
        self._lead: Floats = np.zeros(len(values))

    def trusts(self, observation: Observation, now: float) -> bool:
        """Whether the joints are numbers, and they and the images are from about now."""
        times = (
            t for name, t in observation.capture_times.items() if name not in observation.signals
        )
        fresh = all(abs(now - time) <= self._max_sensor_age_s for time in times)
        return fresh and _is_finite(observation.joints)

    def bound(self, action: Floats) -> Floats | None:
        """Returns `action` within its position limits, or None if it is not finite."""
        action = np.asarray(action, dtype=np.float64)
        if action.shape != self._low.shape:
            raise InputError(
                f"Got an action of shape {action.shape}, but the robot takes {self._low.shape}."
            )
        if not _is_finite(action):
            return None
        return _clip(action, self._low, self._high)

    def resume(self, command: Floats) -> None:
        """Starts from a command that the robot is still following, not from where it is."""
        self._previous, self._lead = command.copy(), np.full(len(command), np.inf)

    def limit(
        self, bounded: Floats, observation: Observation, now: float, straight: bool = False
    ) -> Floats:
        """Returns the command to send for a bounded action, given a trusted observation.

        Args:
            straight: Whether a ramp slows the joints in proportion. With each at its own limit,
                the arm would leave the paths that a policy knows.
        """
        position = np.zeros(len(bounded))
        position[self._measured] = observation.joints[self._columns]
        elapsed = now - self._previous_time
        # The stride is at most one period's, even after a hold. An early tick gets a shorter one.
        stride = self._max_speed * min(max(elapsed, 1e-9), self._period)
        if self._relative:
            command = _clip(bounded, self._joint_low - position, self._joint_high - position)
            command = _clip(_clip(command, self._low, self._high), -stride, stride)
        else:
            start = self._previous
            if elapsed > 1.5 * self._period:
                # The arm may have been moved meanwhile, so start from where it is. The lead that
                # the command had over it is kept, because that is what holds a grip or a load.
                start = _clip(start, position - self._lead, position + self._lead)
            if self._ramp < 1 and self._is_ramping(gap := np.abs(bounded - start), elapsed):
                stride = self._ramp * stride
                stride = self._in_line(start, gap, stride) if straight else stride
            command = _clip(bounded, start - stride, start + stride)
        self._previous, self._previous_time = command.copy(), now
        self._lead = np.abs(command - position)
        return command

    def _in_line(self, start: Floats, gap: Floats, stride: Floats) -> Floats:
        """Scales strides to a straight line, except for grippers and joints out of range."""
        tied = self._is_tied & (self._low <= start) & (start <= self._high)
        strides_needed = np.max(gap / stride, initial=1.0, where=tied)
        return np.where(tied, gap / strides_needed, stride)

    def _is_ramping(self, gap: Floats, elapsed: float) -> bool:
        """Whether the ramp is on. The first gap sets its duration, because the target moves on."""
        if elapsed > max(self._max_sensor_age_s, 1.5 * self._period):
            self._ramp_left_s = float((gap / (self._ramp * self._max_speed)).max())
        else:
            self._ramp_left_s -= min(elapsed, self._period)
        return self._ramp_left_s > 0


def _checked_action(spec: Spec) -> ActionSpec:
    action = spec.action
    if action is None:
        raise InputError("This robot's spec has no actions, so it cannot be driven.")
    for value in (*spec.joints, *action.dimensions):
        if value.unit not in UNITS:
            raise InputError(
                f"Refusing to move: the unit of {value.name} is {value.unit!r}. "
                f"Give it one of {', '.join(UNITS)} in the robot's spec."
            )
    readings = {(joint.name, joint.unit) for joint in spec.joints}
    for value in action.dimensions:
        ramped = action.mode == "absolute" and value.max_speed is not None
        if (ramped or action.space == "joint") and (value.name, value.unit) not in readings:
            raise InputError(
                f"Refusing to move: nothing measures the action {value.name} in {value.unit}, so "
                "its limits cannot be enforced. Give the spec a joint of that name and unit."
            )
    return action


def _limits(values: Iterable[float | None], unlimited: float) -> Floats:
    return np.array([unlimited if value is None else value for value in values], dtype=np.float64)


def _is_finite(values: Floats) -> bool:
    """As `np.isfinite(values).all()`, which costs several times as much on so few values."""
    return all(map(math.isfinite, values.tolist()))


def _clip(values: Floats, low: Floats, high: Floats) -> Floats:
    """As `np.clip`, at a third of its cost on arrays this small."""
    clipped: Floats = np.minimum(np.maximum(values, low), high)
    return clipped
