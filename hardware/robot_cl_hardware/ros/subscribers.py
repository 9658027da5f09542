"""Subscriptions that can report why no usable message has arrived."""

import abc
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.subscription import Subscription
from sensor_msgs.msg import CompressedImage, Image, JointState

from robot_cl.core import Clock, InputError, unknown_name
from robot_cl.core.opencv import opencv
from robot_cl.core.ros_image import raw_image
from robot_cl.core.text import listed, printable
from robot_cl_hardware.readings import Readings
from robot_cl_hardware.ros.connection import wait_for
from robot_cl_hardware.ros.lag import StampLag
from robot_cl_hardware.settings import Line, cropped

_RELIABILITY = {
    "reliable": ReliabilityPolicy.RELIABLE,
    "best_effort": ReliabilityPolicy.BEST_EFFORT,
}
_DEPTH = 5
_TELLS_PUBLICATION = hasattr(Subscription, "CallbackType")
"""Whether a callback can learn when a message was published. Humble's cannot."""


@dataclass(frozen=True)
class SubscriberContext:
    """What all of a robot's subscribers share."""

    node: Any
    clock: Clock
    timeout_s: float
    qos: str = "auto"
    stamps: bool = True


def require(checks: Sequence[Callable[[], str | None]], timeout_s: float) -> None:
    """Waits until no check has a problem, or else names every one."""
    problems: list[str] = []

    def none_left() -> bool:
        problems[:] = [problem for check in checks if (problem := check())]
        return not problems

    if not wait_for(none_left, timeout_s):
        lines = "".join(f"\n  - {printable(problem)}" for problem in problems)
        raise InputError(f"The robot is not ready after {timeout_s:g} s:{lines}")


def topics_of(node: Any, kinds: Sequence[str], published: bool = True) -> list[str]:
    count = node.count_publishers if published else node.count_subscribers
    topics = node.get_topic_names_and_types()
    return sorted(name for name, types in topics if set(types) & set(kinds) and count(name))


class Subscriber(abc.ABC):
    """Subscribes once it has seen a publisher, whose type and reliability it can then match.

    Reliable is best where it is offered: best effort loses most large images under Fast DDS.
    """

    types: Mapping[str, Any]

    def __init__(self, context: SubscriberContext, topic: str, qos: str | None = None) -> None:
        self._context, self.topic = context, topic
        self._qos = qos or context.qos
        if self._qos not in (choices := ("auto", *_RELIABILITY)):
            raise unknown_name("qos", str(self._qos), choices)
        self._subscribed = False
        self._problem: str | None = "has a publisher, but no message came. Check its driver."

    def problem(self) -> str | None:
        problem = self._problem if self._subscribed else self._subscribe()
        return problem and f"{self.topic} {problem}"

    @abc.abstractmethod
    def _take(self, message: Any, time: float) -> None:
        """Uses a message, or raises `ValueError` that says what is wrong with it."""

    def _correction_s(self, stamp: int, published: int) -> float:
        """Returns what to add to a stamp. Both times are in nanoseconds."""
        return 0.0

    def _advice(self, lag_s: float) -> str:
        """Says what to do about a wrong stamp that is `lag_s` older than its publication."""
        return "Synchronise the machines' clocks, match use_sim_time, or set robot.stamps=false."

    def _subscribe(self) -> str | None:
        node = self._context.node
        offers = node.get_publishers_info_by_topic(self.topic)
        if not offers:
            others = listed(topics_of(node, list(self.types)), 8) or "none"
            return (
                "has no publisher. Start its driver, and check the name, the namespace and "
                f"ROS_DOMAIN_ID. Topics of that kind: {others}."
            )
        if (kind := offers[0].topic_type) not in self.types:
            return f"is a {kind}, not a {' or '.join(self.types)}."
        reliable = all(o.qos_profile.reliability == ReliabilityPolicy.RELIABLE for o in offers)
        if self._qos == "reliable" and not reliable:
            return "has a QoS mismatch: it is published best effort. Set qos to auto, not reliable."
        reliability = _RELIABILITY.get(
            self._qos, _RELIABILITY["reliable" if reliable else "best_effort"]
        )
        qos = QoSProfile(depth=_DEPTH, reliability=reliability)
        receive = self._receive if _TELLS_PUBLICATION else lambda m: self._receive(m, {})
        node.create_subscription(self.types[kind], self.topic, receive, qos)
        self._subscribed = True
        return self._problem

    def _receive(self, message: Any, info: Mapping[str, Any]) -> None:
        context, stamp = self._context, message.header.stamp
        age_s = lag_s = 0.0
        if context.stamps and (stamped := stamp.sec * 10**9 + stamp.nanosec):
            clock = context.node.get_clock()
            now = clock.now().nanoseconds
            # The middleware's time of publication is never simulated.
            published = now if clock.ros_time_is_active else info.get("source_timestamp") or now
            correction_s = self._correction_s(stamped, published)
            age_s, lag_s = ((time - stamped) / 1e9 - correction_s for time in (now, published))
        if abs(age_s) > context.timeout_s:
            when = "past" if age_s > 0 else "future"
            self._problem = f"is stamped {abs(age_s):.2f} s in the {when}. {self._advice(lag_s)}"
            return
        try:
            self._take(message, context.clock.now() - age_s)
        except ValueError as error:
            self._problem = f"cannot be used: {error}."
        else:
            self._problem = None


class JointSubscriber(Subscriber):
    """Reads joint states. Several publishers may each give some of the joints, in any order."""

    types = {"sensor_msgs/msg/JointState": JointState}  # noqa: RUF012

    def __init__(
        self,
        context: SubscriberContext,
        topic: str,
        readings: Readings,
        joints: Mapping[str, tuple[int, Line]],
    ) -> None:
        """`joints` gives each one's column and the line to our unit, by its name in ROS."""
        super().__init__(context, topic)
        self._readings, self._joints = readings, joints
        self.names: dict[str, None] = {}

    def problem(self) -> str | None:
        unknown = [n for n, (at, _) in self._joints.items() if not self._readings.has_joint(at)]
        if (problem := super().problem()) is None and unknown:
            return (
                f"Unknown joint {', '.join(unknown)}: {self.topic} has positions for "
                f"{listed(list(self.names), 20) or 'no named joint'}. Correct robot.joints or "
                "tf_prefix."
            )
        return problem

    def _take(self, message: Any, time: float) -> None:
        if len(message.position) != len(message.name):
            return  # Only velocities or efforts, or positions that no name can be trusted for.
        self.names |= dict.fromkeys(message.name)
        found = {
            joint[0]: joint[1](position)
            for name, position in zip(message.name, message.position, strict=True)
            if (joint := self._joints.get(name)) and math.isfinite(position)
        }
        if found:
            self._readings.put_joints(list(found), list(found.values()), time)


class CameraSubscriber(Subscriber):
    types = {"sensor_msgs/msg/Image": Image, "sensor_msgs/msg/CompressedImage": CompressedImage}  # noqa: RUF012

    def __init__(
        self,
        context: SubscriberContext,
        topic: str,
        qos: str | None,
        readings: Readings,
        name: str,
        crop: Sequence[int] | None,
        steady_lag: bool | None = None,
    ) -> None:
        super().__init__(context, topic, qos)
        self._readings, self._name, self._crop = readings, name, crop
        self._lag = None if steady_lag is False else StampLag(context.node, topic, bool(steady_lag))

    def _correction_s(self, stamp: int, published: int) -> float:
        return self._lag.correction_s(stamp, published) if self._lag else 0.0

    def _advice(self, lag_s: float) -> str:
        if lag_s <= self._context.timeout_s:
            return f"{super()._advice(lag_s)} If the network holds it up, send smaller images."
        if self._lag and self._lag.is_corrected:
            return "It has frozen or fallen behind. If its driver was started again, start anew."
        return (
            "Its driver may be frozen or late. If the images are fresh and only their stamps lag, "
            f"set robot.cameras.{self._name}.steady_lag=true. Check use_sim_time too."
        )

    def _take(self, message: Any, time: float) -> None:
        image = raw_image(message) if isinstance(message, Image) else _decoded(message)
        if image.dtype != np.uint8 or image.ndim != 3:
            raise ValueError("it is not an 8-bit image, and may be a depth camera's")
        self._readings.put_image(self._name, cropped(image, self._crop), time)


def _decoded(message: Any) -> Any:
    cv2, data = opencv(), np.frombuffer(message.data, np.uint8)
    if "depth" in message.format.lower():
        raise ValueError("it is a depth image")
    if not len(data) or (image := cv2.imdecode(data, cv2.IMREAD_COLOR)) is None:
        raise ValueError("an image is neither JPEG nor PNG")
    # image_transport says here if it gave the encoder anything but OpenCV's usual BGR.
    swapped = "compressed rgb" in message.format.lower()
    return image if swapped else cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
