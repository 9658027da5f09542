"""ros2_control's topics and a camera driver's, emulated, with nothing of our driver node's."""

from __future__ import annotations

import array
import contextlib
import time
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import rclpy
from rclpy.duration import Duration
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.task import Future
from sensor_msgs.msg import Image, JointState
from std_msgs.msg import Float64MultiArray
from trajectory_msgs.msg import JointTrajectory

from robot_cl_hardware.ros.connection import spinning

_PERIOD_S = 0.01
_FOLLOWS = 0.2
"""The share of its error that a joint makes up in a period."""


class EmulatedControl:
    """Publishes its joints in a new order each time, among others.

    Attributes:
        commands: The last point of each message, with its `time.monotonic()`.
        setpoints: What the controller gave the joints in each period.
        published: When it last published. Nothing is while `silent` is true.
    """

    def __init__(
        self,
        node: Any,
        joints: Sequence[str],
        namespace: str = "",
        forward: str | None = "forward_position_controller",
        trajectory: str | None = None,
        states: str = "joint_states",
    ) -> None:
        self._node, self._names = node, list(joints)
        self.positions = np.zeros(len(joints))
        self.commands: list[tuple[float, list[float]]] = []
        self.setpoints: list[Any] = []
        self.silent, self.published, self.skew_s = False, 0.0, 0.0
        self._plan: tuple[Any, Any] | None = None
        self._rng = np.random.default_rng(0)
        self._states = node.create_publisher(JointState, f"{namespace}/{states}", 10)
        if forward:
            topic = f"{namespace}/{forward}/commands"
            node.create_subscription(Float64MultiArray, topic, self._on_forward, 10)
        if trajectory:
            topic = f"{namespace}/{trajectory}/joint_trajectory"
            node.create_subscription(JointTrajectory, topic, self._on_trajectory, 10)
        node.create_timer(_PERIOD_S, self._update)

    def _on_forward(self, message: Any) -> None:
        self.commands.append((time.monotonic(), list(message.data)))
        self._plan = np.zeros(1), np.array([message.data])

    def _on_trajectory(self, message: Any) -> None:
        """Like the real one, it joins the first point in a straight line from where the arm is."""
        order = [
            list(message.joint_names).index(n) for n in self._names if n in message.joint_names
        ]
        rows = [np.array(point.positions)[order] for point in message.points]
        times = [p.time_from_start.sec + p.time_from_start.nanosec / 1e9 for p in message.points]
        self.commands.append((time.monotonic(), rows[-1].tolist()))
        if times[0] > 0:
            times, rows = [0, *times], [self.positions[: len(order)], *rows]
        self._plan = time.monotonic() + np.array(times), np.array(rows)

    def _update(self) -> None:
        if self._plan is not None:
            times, rows = self._plan
            self.setpoints.append(np.array([np.interp(time.monotonic(), times, c) for c in rows.T]))
            moved = self.positions[: rows.shape[1]]
            moved += _FOLLOWS * (self.setpoints[-1] - moved)
        if not self.silent:
            joints = [
                *zip(self._names, self.positions.tolist(), strict=True),
                ("wheel", 9.0),
                ("", 7.0),
            ]
            names, positions = zip(
                *(joints[i] for i in self._rng.permutation(len(joints))), strict=True
            )
            message = JointState(name=names, position=positions)
            message.header.stamp = self._node.get_clock().now().to_msg()
            message.header.stamp.sec += round(self.skew_s)
            self.published = time.monotonic()
            self._states.publish(message)


class EmulatedCameraDriver:
    """Publishes `frames` in turn as bgr8. While `frozen`, it repeats its last message.

    Attributes:
        stamps: The `time.monotonic()` of each new frame.
        lag_s: How long before its publication a frame is stamped.
    """

    def __init__(
        self,
        node: Any,
        topic: str,
        frames: Sequence[Any],
        reliable: bool = True,
        rate_hz: float = 30,
        lag_s: float = 0.0,
    ) -> None:
        self.frozen, self.lag_s = False, lag_s
        self.stamps: list[float] = []
        self._node = node
        height, width = frames[0].shape[:2]
        shape: Mapping[str, Any] = {"height": height, "width": width, "step": 3 * width}
        datas = [array.array("B", frame[..., ::-1].tobytes()) for frame in frames]
        self._messages = [Image(encoding="bgr8", data=data, **shape) for data in datas]
        reliability = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
        qos = QoSProfile(depth=5, reliability=reliability)
        self._publish: Callable[[Any], None] = node.create_publisher(Image, topic, qos).publish
        node.create_timer(1 / rate_hz, self._update)

    def _update(self) -> None:
        message = self._messages[(len(self.stamps) - self.frozen) % len(self._messages)]
        if not self.frozen:
            taken = self._node.get_clock().now() - Duration(seconds=self.lag_s)
            message.header.stamp = taken.to_msg()
            self.stamps.append(time.monotonic())
        self._publish(message)


class EmulatedGripperAction:
    """Stands in for control_msgs and an action's client, as no wheel has those messages.

    Attributes:
        goals: The command of each goal.
        results: The future of each goal's result. With `ends` false, a test finishes them.
    """

    def __init__(self) -> None:
        self.goals: list[dict[str, Any]] = []
        self.results: list[Future] = []
        self.ends = True
        space = types.SimpleNamespace
        action = space(Goal=lambda: space(command=space()))
        self.messages = space(GripperCommand=action, ParallelGripperCommand=action)

    def server_is_ready(self) -> bool:
        return True

    def send_goal_async(self, goal: Any) -> Future:
        accepted, result = Future(), Future()
        self.goals.append(vars(goal.command))
        self.results.append(result)
        if self.ends:
            result.set_result(None)
        accepted.set_result(types.SimpleNamespace(accepted=True, get_result_async=lambda: result))
        return accepted


@contextlib.contextmanager
def named_node(beside: Any, name: str, parameters: Sequence[str] = ()) -> Iterator[Any]:
    """Yields another spinning node, for a driver that is known by its name or its parameters."""
    node = rclpy.create_node(name, context=beside.context)
    for parameter in parameters:
        node.declare_parameter(parameter, "")
    with spinning(node):
        yield node
