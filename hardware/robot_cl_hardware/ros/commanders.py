"""Sends positions to ros2_control's controllers."""

import importlib
import math
from collections.abc import Sequence
from typing import Any, Protocol

from rclpy.action import ActionClient
from rclpy.duration import Duration
from std_msgs.msg import Float64MultiArray
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from robot_cl.core import InputError
from robot_cl.core.text import listed
from robot_cl_hardware.ros.controllers import Kind
from robot_cl_hardware.ros.subscribers import topics_of

KINDS: dict[str, Kind] = {
    "std_msgs/msg/Float64MultiArray": "forward",
    "trajectory_msgs/msg/JointTrajectory": "trajectory",
}

_GOAL_INTERVAL_S = 0.1
_SAME_GOAL = 1e-4


class Commander(Protocol):
    def problem(self) -> str | None: ...

    def send(self, positions: Sequence[float], now: float) -> None: ...


def commander(node: Any, kind: Kind, topic: str, joints: Sequence[str], period: float) -> Commander:
    if kind == "forward":
        return _Forward(node, Float64MultiArray, topic)
    if kind == "trajectory":
        return _Trajectory(node, topic, joints, period)
    return _Gripper(node, topic, joints[0], kind == "parallel_gripper")


def unheard(node: Any, topic: str) -> str:
    others = listed(topics_of(node, list(KINDS), published=False), 8) or "none"
    return (
        f"{topic} has no subscriber. Activate that controller. Topics that take commands: {others}."
    )


class _Forward:
    def __init__(self, node: Any, kind: Any, topic: str) -> None:
        self._node, self._topic = node, topic
        self._publisher = node.create_publisher(kind, topic, 1)

    def problem(self) -> str | None:
        return (
            None if self._publisher.get_subscription_count() else unheard(self._node, self._topic)
        )

    def send(self, positions: Sequence[float], now: float) -> None:
        self._publisher.publish(Float64MultiArray(data=positions))


class _Trajectory(_Forward):
    """Sends trajectories that run from the last command to the new one in one tick.

    A lone point would start from the measured position, which lags, and so make the joint saw back
    and forth. Points without velocities are joined by straight lines.
    """

    def __init__(self, node: Any, topic: str, joints: Sequence[str], period: float) -> None:
        super().__init__(node, JointTrajectory, topic)
        self._joints, self._period = list(joints), period
        self._last: tuple[Sequence[float], float] = (), -math.inf

    def send(self, positions: Sequence[float], now: float) -> None:
        due = Duration(seconds=self._period).to_msg()
        points = [JointTrajectoryPoint(positions=positions, time_from_start=due)]
        last, sent = self._last
        if now - sent < 3 * self._period:
            points.insert(0, JointTrajectoryPoint(positions=last))
        self._last = positions, now
        self._publisher.publish(JointTrajectory(joint_names=self._joints, points=points))


class _Gripper:
    """Sends goals to a gripper's action. Each cancels the one before, so few are sent."""

    def __init__(self, node: Any, action: str, joint: str, parallel: bool) -> None:
        name = "ParallelGripperCommand" if parallel else "GripperCommand"
        try:
            self._type = getattr(importlib.import_module("control_msgs.action"), name)
        except (ImportError, AttributeError):
            raise InputError(
                f"{action} needs control_msgs' {name}. Install ros-$ROS_DISTRO-control-msgs, or "
                f"put {joint} among the joints of a forward or trajectory controller."
            ) from None
        self._client = ActionClient(node, self._type, action)
        self._action, self._joint, self._parallel = action, joint, parallel
        self._position, self._sent = math.inf, -math.inf

    def problem(self) -> str | None:
        if self._client.server_is_ready():
            return None
        return f"The action {self._action} has no server. Activate that controller."

    def send(self, positions: Sequence[float], now: float) -> None:
        [position] = positions
        if abs(position - self._position) > _SAME_GOAL and now - self._sent >= _GOAL_INTERVAL_S:
            self._position, self._sent = position, now
            goal = self._type.Goal()
            if self._parallel:
                goal.command.name, goal.command.position = [self._joint], [position]
            else:
                goal.command.position = position
            self._client.send_goal_async(goal)
