"""An emulated SO-101 with its leader, and a script in place of the person at the desk."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from robot_cl.core import Clock, Floats, Task, Teacher
from robot_cl_hardware.emulated.arm import MOTORS, EmulatedArm
from robot_cl_hardware.emulated.bus import EmulatedBus

_DECISION_S, _MOVES = 0.1, 10
"""How often the script picks a target, and in how many moves the leader gets there."""
_SAG_RAD = 0.02
_teacher: Any = None
"""The scripted teacher. It is set only in the simulator's process."""


class EmulatedWorkcell:
    def __init__(self, folder: Path, simulator: Callable[[Clock], Any], task: Task) -> None:
        self.arm = EmulatedArm(folder, simulator, task)
        self._leader = EmulatedBus(folder / "leader_port", MOTORS)
        self._names = self.arm.call(lambda robot: robot.spec.joint_names)
        self.reset(task, 0)

    def configs(self) -> dict[str, dict[str, Any]]:
        """Returns what `setup` would write for the two arms."""
        leader = {
            "defaults": ["so101_leader"],
            "device": {"port": str(self._leader.port)},
            "calibration": str(self.arm.calibration),
        }
        return {"robot": self.arm.config(), "leader": leader}

    def reset(self, task: Task, seed: int) -> None:
        """Lays the objects out anew. Unlike real ones, both arms are at home at once."""
        self._task, self._seed = task, seed
        self.arm.reset(task, seed)
        self._pose_leader(self.arm.call(lambda robot: robot.observe().joints))

    def demonstrate(self, teacher: Callable[[], Teacher]) -> None:
        """Moves the leader until the task is done, or its time is up."""
        task, seed = self._task, self._seed
        self.arm.call(lambda robot: _reset_teacher(teacher(), robot, task, seed))
        # After an intervention, the follower keeps its distance from the leader. The jaws do not.
        apart = self._pose - self.arm.call(lambda robot: robot.observe().joints)
        apart[(abs(apart) < _SAG_RAD) | [name == "gripper" for name in self._names]] = 0
        deadline = time.monotonic() + 3 * task.time_limit_s  # The follower lags behind.
        while not self.succeeded() and time.monotonic() < deadline:
            start, target = self._pose, self.arm.call(_teacher_target) + apart
            for move in range(1, _MOVES + 1):
                self._pose_leader(start + (target - start) * move / _MOVES)
                time.sleep(_DECISION_S / _MOVES)

    def watch(self) -> None:
        """Waits until the task is done, or its time is up."""
        deadline = time.monotonic() + self._task.time_limit_s
        while not self.succeeded() and time.monotonic() < deadline:
            time.sleep(_DECISION_S)

    def succeeded(self) -> bool:
        return bool(self.arm.call(lambda robot: robot.succeeded()))

    def close(self) -> None:
        self._leader.unplug()
        self.arm.close()

    def _pose_leader(self, joints: Floats) -> None:
        self._pose = joints
        for name, position in zip(self._names, joints, strict=True):
            self._leader.move(name, self.arm.to_rad[name].inverse()(position))


def _reset_teacher(teacher: Teacher, robot: Any, task: Task, seed: int) -> None:
    global _teacher
    _teacher = teacher
    teacher.reset(robot, task, seed)


def _teacher_target(robot: Any) -> Any:
    return _teacher.guide(robot.observe(), None).target
