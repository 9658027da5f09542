"""The topics of a ros2_control arm and its cameras, from the arm's side."""

import array
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from geometry_msgs.msg import TransformStamped
from rclpy.time import Time
from sensor_msgs.msg import CompressedImage, Image, JointState
from std_msgs.msg import Float64MultiArray
from trajectory_msgs.msg import JointTrajectory

from robot_cl.core import JOINTS, Clock, Floats, Guidance, Observation, Proposal, Robot, Spec, Task
from robot_cl.core.opencv import opencv
from robot_cl_hardware.ros.arm import FORWARD, TRAJECTORY
from robot_cl_hardware.ros.connection import resolved
from robot_cl_hardware.ros.driver_link import OBJECT_POSES
from robot_cl_hardware.ros.objects import pose_message


class Commands:
    """A teacher that executes the commands from the topics, and is their watchdog.

    Unlike ros2_control's forward controller, it gives up on a command after `timeout_s`.
    """

    def __init__(self, node: Any, spec: Spec, clock: Clock, timeout_s: float) -> None:
        self._names, self._clock, self._timeout_s = list(spec.action_names), clock, timeout_s
        self._log = node.get_logger()
        self._plan: tuple[Floats, Floats] | None = None
        self._at: Floats | None = None
        node.create_subscription(Float64MultiArray, FORWARD, self._on_forward, 1)
        node.create_subscription(JointTrajectory, TRAJECTORY, self._on_trajectory, 1)

    def reset(self, robot: Robot, task: Task, seed: int) -> None:
        self.forget()

    def forget(self) -> None:
        self._plan = None

    def guide(self, observation: Observation, proposal: Proposal | None) -> Guidance | None:
        plan, now = self._plan, self._clock.now()
        self._at = observation.joints
        if plan is None or now > plan[0][-1] + self._timeout_s:
            return None
        times, rows = plan
        return Guidance(np.array([np.interp(now, times, column) for column in rows.T]), None)

    def _on_forward(self, message: Any) -> None:
        if len(message.data) != len(self._names):
            return self._refuse(f"it needs a position for each of {', '.join(self._names)}")
        self._plan = np.array([self._clock.now()]), np.array([message.data])

    def _on_trajectory(self, message: Any) -> None:
        names, points = list(message.joint_names), message.points
        if not points:  # As in ros2_control, an empty one stops the arm.
            return self.forget()
        complete = all(len(point.positions) == len(names) for point in points)
        if sorted(names) != sorted(self._names) or not complete:
            return self._refuse(f"it needs a position for each of {', '.join(self._names)}")
        after_s = np.array(
            [p.time_from_start.sec + p.time_from_start.nanosec / 1e9 for p in points]
        )
        if (np.diff(after_s) <= 0).any():
            return self._refuse("its times must increase")
        rows = np.array([point.positions for point in points])
        rows = rows[:, [names.index(name) for name in self._names]]
        if after_s[0] > 0:
            if self._at is None:
                return self._refuse("the arm has not been read yet")
            after_s, rows = np.r_[0, after_s], np.vstack([self._at, rows])
        self._plan = self._clock.now() + after_s, rows

    def _refuse(self, why: str) -> None:
        self._log.error(f"Ignoring a command: {why}.", throttle_duration_sec=1)


class Sensors:
    """Publishes each reading once, stamped with its capture time.

    Args:
        ros_time: Takes a time on the robot's clock to ROS time, in seconds.
    """

    def __init__(
        self, node: Any, spec: Spec, compressed: bool, ros_time: Callable[[float], float]
    ) -> None:
        self._names, self._compressed, self._ros_time = spec.joint_names, compressed, ros_time
        suffix, kind = ("/compressed", CompressedImage) if compressed else ("", Image)
        self.camera_topics = {
            name: resolved(node, "", f"{_topic_safe(name)}/image_raw{suffix}")
            for name in spec.camera_names
        }
        self._cameras = {
            n: node.create_publisher(kind, t, 5) for n, t in self.camera_topics.items()
        }
        self._joints = node.create_publisher(JointState, "joint_states", 5)
        self._objects = node.create_publisher(TransformStamped, OBJECT_POSES, 50)
        self._published: dict[str, float] = {}

    def stamp(self, time: float) -> Any:
        return Time(nanoseconds=round(max(self._ros_time(time), 1e-9) * 1e9)).to_msg()

    def publish(self, seen: Observation) -> None:
        if self._is_new(JOINTS, time := seen.capture_times[JOINTS]):
            message = JointState(name=self._names, position=seen.joints.tolist())
            message.header.stamp = self.stamp(time)
            self._joints.publish(message)
        newest = [(name, image, seen.capture_times[name]) for name, image in seen.images.items()]
        for name, image, time in (*seen.missed, *newest):
            if self._is_new(name, time) and self._cameras[name].get_subscription_count():
                message = _jpeg(image) if self._compressed else _raw(image)
                message.header.stamp, message.header.frame_id = self.stamp(time), name
                self._cameras[name].publish(message)

    def publish_objects(self, poses: Mapping[str, Sequence[float]], time: float) -> None:
        for name, pose in poses.items():
            self._objects.publish(pose_message(name, pose, self.stamp(time)))

    def _is_new(self, sensor: str, time: float) -> bool:
        if new := time > self._published.get(sensor, -math.inf):
            self._published[sensor] = time
        return new


def _topic_safe(name: str) -> str:
    safe = "".join(c if c.isascii() and c.isalnum() else "_" for c in name).strip("_")
    return safe if safe[:1].isalpha() else f"camera{safe}"


def _raw(image: Any) -> Any:
    height, width = image.shape[:2]
    data = array.array("B", image.tobytes())  # Any other type is checked byte by byte.
    return Image(height=height, width=width, encoding="rgb8", step=3 * width, data=data)


def _jpeg(image: Any) -> Any:
    cv2 = opencv()
    _, data = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    return CompressedImage(
        format="rgb8; jpeg compressed bgr8", data=array.array("B", data.tobytes())
    )
