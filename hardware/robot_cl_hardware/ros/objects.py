"""The poses of objects as ROS messages, from a simulator or a perception node."""

import math
import time
from collections.abc import Sequence
from typing import Any

from geometry_msgs.msg import TransformStamped
from rclpy.qos import QoSProfile, ReliabilityPolicy

BASE_FRAME = "base_link"

_FRESH_S = 1.0
_MAX_OBJECTS = 256


def pose_message(name: str, pose: Sequence[float], stamp: Any) -> Any:
    message = TransformStamped(child_frame_id=name)
    message.header.stamp, message.header.frame_id = stamp, BASE_FRAME
    at, turn = message.transform.translation, message.transform.rotation
    at.x, at.y, at.z, turn.w, turn.x, turn.y, turn.z = pose
    return message


class ObjectSubscriber:
    def __init__(self, node: Any, topic: str) -> None:
        self.problem: str | None = None
        self._poses: dict[str, tuple[list[float], float]] = {}
        qos = QoSProfile(depth=50, reliability=ReliabilityPolicy.BEST_EFFORT)
        node.create_subscription(TransformStamped, topic, self._receive, qos)

    def poses(self) -> dict[str, list[float]]:
        """Returns x, y, z and the quaternion w, x, y, z of each that was seen lately."""
        since = time.monotonic() - _FRESH_S
        return {name: pose for name, (pose, seen) in self._poses.items() if seen > since}

    def forget(self) -> None:
        self._poses = {}

    def _receive(self, message: Any) -> None:
        name, frame = message.child_frame_id, message.header.frame_id
        at, turn = message.transform.translation, message.transform.rotation
        pose = [at.x, at.y, at.z, turn.w, turn.x, turn.y, turn.z]
        if frame not in ("", BASE_FRAME):
            self.problem = f"{name} is given in {frame}. Transform it to {BASE_FRAME}."
        elif not (math.hypot(*pose[:3]) < 100 and abs(math.hypot(*pose[3:]) - 1) < 0.01):
            self.problem = f"{name} needs a position in metres and a unit quaternion."
        elif name in self._poses or len(self._poses) < _MAX_OBJECTS:
            self._poses = self._poses | {name: (pose, time.monotonic())}
