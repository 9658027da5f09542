"""The joint that opens and closes a hand."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from robot_cl.core import Floats, InputError
from robot_cl_sim.cartesian.joint_map import JointMap


@dataclass(frozen=True)
class Jaws:
    column: int
    open: float
    closed: float

    @classmethod
    def of(cls, joint_map: JointMap, name: str, opened: float | None, closed: float | None) -> Self:
        hint = "Name the jaws with teacher.gripper=NAME, or null for none."
        column = joint_map.column(name, hint)
        low, high = float(joint_map.low[column]), float(joint_map.high[column])
        if closed is None:
            closed = low
        if opened is None:
            opened = high if high - closed >= closed - low else low
        opened, closed = np.clip([opened, closed], low, high).tolist()
        if opened == closed or not np.isfinite([opened, closed]).all():
            raise InputError(
                f"How far {name} opens and closes is unknown. Give two different positions within "
                "its limits as teacher.gripper_open and teacher.gripper_closed."
            )
        return cls(column, opened, closed)

    def closure(self, joints: Floats) -> float:
        """Returns 0 for open and 1 for closed."""
        return float(joints[self.column] - self.open) / (self.closed - self.open)

    def step(self, command: Floats, measured: Floats, share: float) -> float:
        """Returns the position after closing by a share of the travel."""
        start = self.closure(command)
        if share < 0:  # Opening starts where the jaws are, even if they were commanded tighter.
            start = min(start, self.closure(measured))
        end = min(max(start + share, min(start, 0)), max(start, 1))
        return self.open + end * (self.closed - self.open)
