"""Sends positions to ros2_control's controllers."""

import importlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from rclpy.action import ActionClient, get_action_names_and_types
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

_ACTIONS: dict[str, Kind] = {
    "control_msgs/action/GripperCommand": "gripper",
    "control_msgs/action/ParallelGripperCommand": "parallel_gripper",
}
_GOAL_INTERVAL_S = 0.1
_RESULT_S = 3.0
"""How long a goal that does not end may keep the next one back."""
_SAME_GOAL = 1e-4


@dataclass(frozen=True)
class CommandTopic:
    kind: Kind
    topic: str
    """For a gripper, its action."""
    joints: Sequence[str]
    max_effort: float | None = None
    preempts: bool = True
    """Whether a gripper's new goal is known to cancel the one before, as under ros2_control."""


class Commander(Protocol):
    def problem(self) -> str | None: ...

    def send(self, positions: Sequence[float], now: float) -> None: ...


def commander(node: Any, command: CommandTopic, period: float) -> Commander:
    if command.kind == "forward":
        return _Forward(node, Float64MultiArray, command.topic)
    if command.kind == "trajectory":
        return _Trajectory(node, command.topic, command.joints, period)
    return _Gripper(node, command)


def gripper_actions(node: Any) -> dict[str, Kind]:
    actions = get_action_names_and_types(node)
    return {name: _ACTIONS[kind] for name, kinds in actions for kind in kinds if kind in _ACTIONS}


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
    """Sends few goals to a gripper's action, because each may cancel the one before.

    A Franka's hand queues them instead, and would go on working them off after a stop. So an action
    that is not known to preempt gets one goal at a time.
    """

    def __init__(self, node: Any, command: CommandTopic) -> None:
        action, joint = command.topic, command.joints[0]
        parallel = command.kind == "parallel_gripper"
        name = "ParallelGripperCommand" if parallel else "GripperCommand"
        try:
            self._type = getattr(importlib.import_module("control_msgs.action"), name)
        except (ImportError, AttributeError):
            raise InputError(
                f"{action} needs control_msgs' {name}. Install ros-$ROS_DISTRO-control-msgs, or "
                f"put {joint} among the joints of a forward or trajectory controller."
            ) from None
        self._client = ActionClient(node, self._type, action)
        self._node, self._command, self._parallel = node, command, parallel
        self._position, self._sent = math.inf, -math.inf
        self._result: Any = None
        self._accepted: Any = None

    def problem(self) -> str | None:
        if self._client.server_is_ready():
            return None
        others = listed(sorted(gripper_actions(self._node).keys() - {self._command.topic}), 8)
        return (
            f"The action {self._command.topic} has no server. Activate that controller, or start "
            f"that driver. Other grippers' actions: {others or 'none'}."
        )

    def send(self, positions: Sequence[float], now: float) -> None:
        [position] = positions
        wait_s = _RESULT_S if self._is_busy() else _GOAL_INTERVAL_S
        if abs(position - self._position) > _SAME_GOAL and now - self._sent >= wait_s:
            self._position, self._sent = position, now
            self._accepted, self._result = self._client.send_goal_async(self._goal(position)), None

    def _is_busy(self) -> bool:
        if self._command.preempts or self._accepted is None:
            return False
        if not self._accepted.done():
            return True
        if not (goal := self._accepted.result()).accepted:
            return False
        if self._result is None:
            self._result = goal.get_result_async()
        return not self._result.done()

    def _goal(self, position: float) -> Any:
        goal, effort = self._type.Goal(), self._command.max_effort
        if self._parallel:
            goal.command.name, goal.command.position = list(self._command.joints), [position]
            if effort:
                goal.command.effort = [float(effort)]
        else:
            goal.command.position = position
            if effort:
                goal.command.max_effort = float(effort)
        return goal
