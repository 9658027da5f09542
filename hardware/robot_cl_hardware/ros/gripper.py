"""What a config can say about a gripper under ROS, and the scale of its values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from robot_cl.core import InputError
from robot_cl.core.settings import between, checked
from robot_cl_hardware.settings import Line


@checked()
@dataclass(frozen=True)
class GripperSettings:
    joint: str | None = None
    """Its name in ROS. By default, the arm's only gripper."""
    action: str | None = None
    """Its action, if that is not a controller in ros2_control's file."""
    joint_states: str | None = None
    """The topic of its position, if that is not the arm's."""
    max_effort: Annotated[float, between(0, 10_000)] | None = None
    """The force of its grip, in N or N m."""
    range: Sequence[float] | None = None
    """Its values in ROS at its lower and its upper limit, if those are not in rad or m."""

    def __post_init__(self) -> None:
        if self.action and not self.joint:
            raise InputError("give `joint` too, which is the joint that the action moves.")
        if (ends := self.range) is not None and not (
            isinstance(ends, (list, tuple))
            and len(ends) == 2
            and all(isinstance(end, (int, float)) and math.isfinite(end) for end in ends)
            and ends[0] != ends[1]
        ):
            raise InputError("range takes two different numbers, as in [0, 100].")


def stretched(values: Sequence[float], ends: Sequence[float]) -> Line:
    """Returns the line that takes two values to two ends."""
    scale = (ends[1] - ends[0]) / (values[1] - values[0])
    return Line(scale, ends[0] - scale * values[0])
