"""Real-is-Sim: commands drive a simulated arm, and a physical one follows it."""

import collections
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Protocol

import numpy as np

from robot_cl.control.approach import Follower
from robot_cl.control.loop import ControlLoop
from robot_cl.control.physical import check_not_stopped, is_simulated
from robot_cl.core import (
    JOINTS,
    Clock,
    Floats,
    Hold,
    InputError,
    Judge,
    Observation,
    Physical,
    Robot,
    Task,
)
from robot_cl.core.abilities import Arrangeable, TracksObjects, calibration_of
from robot_cl.core.matching import match
from robot_cl.core.settings import between, checked

_LAG_S = 0.3
"""The physical arm may be anywhere that the simulated one has been for this long."""
_SETTLE_S = 0.8
"""How long the report of an object's pose is distrusted after the twin has disturbed it."""
_SAME_M, _SAME_RAD = 0.002, 0.05
_Error = Annotated[float, between(0.001, 10)]


class Scene(Robot, TracksObjects, Arrangeable, Protocol):
    def disturbed_objects(self) -> list[str]: ...


class TrackedRobot(Robot, Physical, TracksObjects, Judge, Protocol): ...


@checked()
class TwinRobot:
    """Shows the simulator's sensors. Each observation also moves the physical arm on by a tick.

    A gripper gets the command itself and is not checked, because where it closes on something
    its position says nothing of the squeeze.

    Args:
        max_error: How far, in radians or metres, a joint may stray before both arms stop.
    """

    _command: Floats | None

    def __init__(
        self, scene: Scene, physical: TrackedRobot, clock: Clock, max_error: _Error
    ) -> None:
        hint = "Give the twin the same arm as the robot, and the robot units=rad."
        found = match(replace(scene.spec, cameras=()), physical.spec, "the robot", hint)
        self.spec = scene.spec
        self.precautions = physical.precautions
        self.simulated = is_simulated(physical)
        self.calibration = calibration_of(physical)
        self._scene, self._physical, self._clock = scene, physical, clock
        self._joints, self._to_physical = found.joints, np.argsort(found.actions)
        self._grips = np.array([joint.is_gripper for joint in self.spec.joints])
        self._max_error = max_error
        self._follower = Follower()
        self._restart()

    @property
    def stop_reason(self) -> str | None:
        return self._physical.stop_reason

    def stop(self, reason: str) -> None:
        self._physical.stop(reason)

    def reset_stop(self) -> None:
        """Moves the twin to the physical arm, so that nothing real moves."""
        self._physical.reset_stop()
        self._adopt_joints()

    def attach(self, task: Task) -> None:
        """Sets the scene up with the twin where the physical arm is."""
        self._scene.reset(task, 0)
        self._adopt_joints()

    def reset(self, task: Task, seed: int) -> None:
        """Puts the twin and its objects where the real ones are. Nothing real moves."""
        check_not_stopped(self._physical)
        self._physical.reset(task, seed)
        self._scene.reset(task, seed)
        self._adopt_joints()
        real = self._physical.object_poses()
        if unseen := sorted(self._scene.object_poses().keys() - real.keys()):
            raise InputError(
                f"The twin needs the pose of {', '.join(unseen)}. Publish each on object_poses, as "
                "a TransformStamped from the arm's base with its name as child_frame_id."
            )
        self._scene.arrange(real, {})

    def observe(self) -> Observation:
        if self.stop_reason is not None:
            self._was_stopped = True
        elif self._was_stopped:  # The physical arm was reset by itself, and may have been moved.
            self._adopt_joints()
        self._correct_objects()
        seen, real = self._scene.observe(), self._loop.sense()
        target = seen.joints
        if self._command is not None:
            target = np.where(self._grips, self._command, target)
            self._follower.action = target[self._to_physical]
        if (hold := self._loop.act(real).hold) == Hold.NONE:
            self._check_tracking(seen, real.joints[self._joints])
        # If the physical robot's sensors fail, their old capture time makes the twin hold too.
        blind = hold == Hold.STALE_OR_BROKEN_SENSOR
        time = min(real.capture_times.values()) if blind else seen.time
        return replace(seen, capture_times={**seen.capture_times, JOINTS: time})

    def act(self, action: Floats) -> None:
        self._command = action
        self._scene.act(action)

    def hold(self) -> None:
        self._scene.hold()

    def succeeded(self) -> bool | None:
        """Returns the physical robot's success, not the twin's."""
        return self._physical.succeeded()

    def object_poses(self) -> dict[str, list[float]]:
        return self._scene.object_poses()

    def _restart(self) -> None:
        self._loop = ControlLoop(self._physical, self._clock, "", teacher=self._follower)
        self._follower.action = None
        self._command, self._was_stopped = None, False
        self._path = collections.deque[Floats](maxlen=math.ceil(_LAG_S * self.spec.rate_hz))
        self._disturbed_at: dict[str, float] = {}

    def _adopt_joints(self) -> None:
        joints = self._physical.observe().joints.tolist()
        self._scene.arrange({}, dict(zip(self._physical.spec.joint_names, joints, strict=True)))
        self._restart()

    def _check_tracking(self, seen: Observation, real: Floats) -> None:
        self._path.append(seen.joints)
        path = np.array(self._path)
        errors = np.maximum(real - path.max(axis=0), path.min(axis=0) - real) * ~self._grips
        if errors[worst := int(errors.argmax())] > self._max_error:
            joint = self.spec.joints[worst]
            self.stop(
                f"{joint.name} is {errors[worst]:.2f} {joint.unit} from its twin. Clear what "
                "blocks it, or fit the twin's servos with `robot-cl fit`."
            )

    def _correct_objects(self) -> None:
        now, own = self._clock.now(), self._scene.object_poses()
        self._disturbed_at |= dict.fromkeys(self._scene.disturbed_objects(), now)
        moved = {
            name: pose
            for name, pose in self._physical.object_poses().items()
            if name in own
            and now - self._disturbed_at.get(name, -math.inf) > _SETTLE_S
            and _differ(pose, own[name])
        }
        if moved:
            self._scene.arrange(moved, {})


def _differ(first: Sequence[float], second: Sequence[float]) -> bool:
    turned = abs(np.dot(first[3:], second[3:])) < math.cos(_SAME_RAD / 2)
    return bool(turned) or math.dist(first[:3], second[:3]) > _SAME_M
