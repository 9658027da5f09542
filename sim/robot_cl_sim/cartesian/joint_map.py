"""Connects a model's joints to a robot's, by name and in radians and metres."""

from collections.abc import Sequence

import numpy as np

from robot_cl.core import Floats, InputError, Observation, Robot, unknown_name
from robot_cl.core.abilities import Presented


class JointMap:
    """Converts a robot's readings and actions to native units, in the order of its actions."""

    def __init__(self, robot: Robot) -> None:
        spec = robot.native_spec if isinstance(robot, Presented) else robot.spec
        action = spec.action
        is_positions = action is not None and (action.space, action.mode) == ("joint", "absolute")
        if action is None or not is_positions or set(spec.action_names) - set(spec.joint_names):
            raise InputError(
                "A keyboard, gamepad or browser needs a robot whose actions are its joints' "
                "positions. Give this one a teacher of its own."
            )
        self._presentation = robot.presentation if isinstance(robot, Presented) else None
        self._names = spec.action_names
        self._units = [value.unit for value in action.dimensions]
        self._readings = [spec.joint_names.index(name) for name in self._names]
        both = [(a, spec.joints[i]) for a, i in zip(action.dimensions, self._readings, strict=True)]
        self.low = np.array([_tightest([d.low for d in pair], -np.inf) for pair in both])
        self.high = np.array([_tightest([d.high for d in pair], np.inf) for pair in both])
        self.max_speed = np.array([_tightest([d.max_speed for d in pair], np.inf) for pair in both])

    def column(self, name: str, hint: str, unit: str | None = None) -> int:
        """Returns a joint's index among the actions. `hint` ends the error if it is missing."""
        if name not in self._names:
            raise InputError(f"{unknown_name('joint of the robot', name, self._names)} {hint}")
        column = self._names.index(name)
        if unit not in (None, self._units[column]):
            raise InputError(
                f"The robot's {name} is in {self._units[column]}, but the model's is in {unit}. "
                f"Check teacher.arm, or have the robot report it in {unit}."
            )
        return column

    def measured(self, observation: Observation) -> Floats:
        return self.native(observation.joints)[self._readings]

    def native(self, values: Floats) -> Floats:
        values = np.array(values, dtype=np.float64)
        return values if self._presentation is None else self._presentation.native(values)

    def shown(self, values: Floats) -> Floats:
        return values if self._presentation is None else self._presentation.shown(values)


def _tightest(limits: Sequence[float | None], unlimited: float) -> float:
    given = [limit for limit in limits if limit is not None]
    return (min if unlimited > 0 else max)(given, default=unlimited)
