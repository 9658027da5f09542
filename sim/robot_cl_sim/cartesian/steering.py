"""Takes small steps of the hand in straight lines, as far as the arm can follow."""

from dataclasses import dataclass

import mink
import numpy as np

from robot_cl.core import Floats
from robot_cl_sim.cartesian.chain import Chain, Pose

_UP = np.array([0.0, 0.0, 1.0])
_MAX_LEAD_RAD = 0.35
_STEP_FRACTIONS = (1.0, 0.5, 0.25)
"""The fractions of a step that are tried in turn."""
_TOLERANCE_M = 0.0005


@dataclass(eq=False)
class Steering:
    """Turns Cartesian steps into joint commands.

    Each step starts from the last command, so no error winds up where the arm cannot go.
    Only the hand's tilt is remembered. It gives way where it is out of reach, and returns.

    Args:
        low, high: The joints' limits.
        max_step: How far each may move in a step.
    """

    chain: Chain
    low: Floats
    high: Floats
    max_step: Floats
    floor_m: float
    leash_m: float
    _pointing: Floats | None = None
    """The direction that is wanted of the last joint's axis."""

    def reset(self) -> None:
        self._pointing = None

    def step(
        self, joints: Floats, measured: Floats, shift: Floats, yaw: float, pitch: float
    ) -> Floats:
        """Returns the command after `joints`. The step is in metres and radians."""
        start = self.chain.pose(joints)
        if self._pointing is None or pitch:
            self._pointing = self.chain.axes(joints)[1][-1]
        shift = self._limit_lead(start.position, shift, self.chain.pose(measured).position)
        if not (shift.any() or yaw or pitch):
            return joints
        # A joint that is outside these bounds may stay there, so that it never jumps.
        low = np.maximum(self.low, measured - _MAX_LEAD_RAD).clip(joints - self.max_step, joints)
        high = np.minimum(self.high, measured + _MAX_LEAD_RAD).clip(joints, joints + self.max_step)
        for share in _STEP_FRACTIONS:
            position = start.position + share * shift
            rotation, pointing = self._oriented(
                joints, position, self._pointing, share * yaw, share * pitch
            )
            solved = self.chain.solve(joints, Pose(position, rotation), low, high)
            miss = np.linalg.norm(self.chain.pose(solved).position - position)
            if miss <= min(_TOLERANCE_M, np.linalg.norm(share * shift) / 2 or np.inf):
                self._pointing = None if pitch else pointing
                return solved
        return joints

    def _limit_lead(self, position: Floats, shift: Floats, measured: Floats) -> Floats:
        """Clips each axis on its own, so that a blocked hand still slides along an obstacle."""
        low, high = measured - self.leash_m, measured + self.leash_m
        low[2] = max(low[2], self.floor_m)
        shift = shift.clip(np.minimum(low - position, 0), np.maximum(high - position, 0))
        return np.where(np.abs(shift) < 1e-5, 0.0, shift)

    def _oriented(
        self, joints: Floats, end: Floats, pointing: Floats, yaw: float, pitch: float
    ) -> tuple[mink.SO3, Floats]:
        """Returns the hand's orientation and its axis after a step, in the base's frame."""
        start, (anchors, axes) = self.chain.pose(joints), self.chain.axes(joints)
        before, after = (np.arctan2(*(at - anchors[0])[1::-1]) for at in (start.position, end))
        swing, rotation = yaw, start.rotation
        if len(joints) < 6:
            # With fewer than six joints, the hand leans only in the arm's own plane, which swings
            # round with the base. The wrist turns the other way, to keep the jaws' heading.
            swing = (after - before + np.pi) % (2 * np.pi) - np.pi
            back = axes[-1] * (np.sign(axes[-1] @ (anchors[-2] - start.position)) or 1.0)
            rotation = mink.SO3.exp((yaw - swing * back[2]) * back) @ rotation
        swung = mink.SO3.exp(swing * _UP)
        tilted = mink.SO3.exp(pitch * np.array([np.sin(after), -np.cos(after), 0]))
        pointing = (tilted @ swung).apply(pointing)
        return _between(swung.apply(axes[-1]), pointing) @ swung @ rotation, pointing


def _between(start: Floats, end: Floats) -> mink.SO3:
    """Returns the least rotation that takes one direction to another."""
    normal = np.cross(start, end)
    sine = max(float(np.linalg.norm(normal)), 1e-12)
    return mink.SO3.exp(normal / sine * np.arctan2(sine, start @ end))
