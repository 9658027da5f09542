"""What all leader arms have in common: they take over without a jump."""

import abc
import logging
import math
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from robot_cl.core import (
    Actor,
    Floats,
    Guidance,
    InputError,
    Observation,
    Physical,
    Precautions,
    Proposal,
    Robot,
    Task,
)
from robot_cl.core.abilities import calibration_of
from robot_cl.core.spec import is_gripper
from robot_cl_hardware.clutch import Clutch
from robot_cl_hardware.presentation import presentation_of
from robot_cl_hardware.robot import HardwareRobot

_ALIGNED_S = 0.1
"""The follower has caught up once it is within this much travel at the ramp's speed."""
_SPAN_DEG = 8
_log = logging.getLogger("robot_cl.hardware")


class Leader(abc.ABC):
    """A `Teacher` and `Teleoperator`.

    The follower first comes slowly to the leader's pose, which is not imitated. After `engage` it
    stays where it is instead, and follows the leader's changes.
    """

    is_led = True
    calibration: dict[str, Any] | None = None
    _compared = _aligned = _engaged = False
    _clutch: Clutch | None = None
    _command: Floats | None = None

    @abc.abstractmethod
    def pose(self) -> tuple[Mapping[str, float], float]:
        """Returns radians or metres by joint, and their `time.monotonic()`."""

    def reset(self, robot: Robot, task: Task, seed: int) -> None:
        spec = robot.spec
        if isinstance(robot, HardwareRobot):
            native, self._presentation = robot.native_spec, robot.presentation
        else:
            native, self._presentation = spec, presentation_of(spec.joints, {})
        pose, _ = self.pose()
        if missing := [name for name in native.joint_names if name not in pose]:
            raise InputError(
                f"The leader lacks {', '.join(missing)}; it has {', '.join(pose)}. Rename its "
                "joints in its config, as in `joints: {elbow: {source: elbow_flex}}`."
            )
        units = {joint.unit for joint in native.joints}
        if spec.action_names != spec.joint_names or not units <= {"rad", "m"}:
            raise InputError("A leader needs a robot whose actions are its joints, in rad or m.")
        precautions = robot.precautions if isinstance(robot, Physical) else Precautions()
        self._names, self._timeout_s = native.joint_names, precautions.timeout_s
        self._low = np.array([-np.inf if j.low is None else j.low for j in spec.joints])
        self._high = np.array([np.inf if j.high is None else j.high for j in spec.joints])
        self._speed = precautions.ramp * np.array([j.max_speed or 1.0 for j in spec.joints])
        self._period = 1 / spec.rate_hz
        self._robot, self._engaged = robot, False
        self._lose_follower()
        if not self._compared:
            self._compared = True
            for line in differences(self.calibration, calibration_of(robot)):
                _log.warning("%s", line)

    def engage(self, observation: Observation, command: Floats) -> None:
        self._engaged, self._clutch = True, None
        self._command = np.array(command, dtype=np.float64)
        self._follow(self._target(observation))

    def guide(self, observation: Observation, proposal: Proposal | None) -> Guidance | None:
        target = self._target(observation)
        if self._engaged:
            return self._follow(target)
        if target is None:
            self._lose_follower()
            return None
        target = target.clip(self._low, self._high)
        if not self._aligned:
            at = observation.joints if self._command is None else self._command
            self._aligned = bool((np.abs(target - at) <= self._speed * _ALIGNED_S).all())
            stride = self._speed * self._period
            self._command = at + (target - at).clip(-stride, stride)
        return Guidance(target, target) if self._aligned else Guidance(self._command, None)

    def _target(self, observation: Observation) -> Floats | None:
        """Returns the leader's pose as the robot presents it, if it can be followed now."""
        pose, read_at = self.pose()
        seen = observation.capture_times
        oldest = min(seen[name] for name in seen.keys() - observation.signals.keys())
        blind = observation.time - oldest > self._timeout_s
        stopped = isinstance(self._robot, Physical) and self._robot.stop_reason is not None
        target = self._presentation.shown(np.array([pose[name] for name in self._names]))
        silent = time.monotonic() - read_at > self._timeout_s or not np.isfinite(target).all()
        return None if blind or stopped or silent else target

    def _follow(self, target: Floats | None) -> Guidance:
        if target is None or self._command is None:
            self._clutch = None  # The follower will not make up for the leader's moves meanwhile.
            return Guidance(None, None, Actor.HOLD)
        if self._clutch is None:
            self._clutch = Clutch(target, self._command, self._low, self._high, self._triggers())
        self._command = self._clutch.follow(target)
        return Guidance(self._command, self._command)

    def _triggers(self) -> dict[int, tuple[float, float]]:
        """Returns each gripper trigger's travel: from its calibration, or else that of the jaws."""
        triggers = {}
        for i, name in enumerate(self._names):
            if is_gripper(name) and 0 < self._high[i] - self._low[i] < np.inf:
                ends = np.array([self._low[i], self._high[i]])
                if servo := (self.calibration or {}).get(name):
                    ticks = np.array([servo["range_min"], servo["range_max"]])
                    ends = servo["rad_at_tick_0"] + servo["rad_per_tick"] * ticks
                    ends = self._presentation.shown(ends[:, None])[:, i]
                triggers[i] = float(ends.min()), float(ends.max())
        return triggers

    def _lose_follower(self) -> None:
        self._aligned = False
        self._command = None


def differences(leader: Mapping[str, Any] | None, follower: Mapping[str, Any] | None) -> list[str]:
    """Returns a warning for each joint whose calibrated ranges differ, as its zeros may too."""
    lines = []
    for name in (leader or {}).keys() & (follower or {}).keys():
        spans = [
            math.degrees(abs(arm["rad_per_tick"]) * (arm["range_max"] - arm["range_min"]))
            for arm in (side[name] for side in (leader, follower) if side)
        ]
        if not is_gripper(name) and abs(spans[0] - spans[1]) > _SPAN_DEG:
            lines.append(
                f"{name} spans {spans[0]:.0f}° on the leader but {spans[1]:.0f}° on the follower, "
                "so their zeros may differ. Check both with `robot-cl setup`."
            )
    return sorted(lines)
