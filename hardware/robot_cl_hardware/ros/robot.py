"""A robot behind ROS 2 topics: ros2_control's, or those of our driver node."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any

from robot_cl_hardware.ros.connection import RosClock, connection, resolved, wait_for

# isort: split
from sensor_msgs.msg import JointState

from robot_cl.core import Clock, Dimension, Floats, InputError, Precautions, Task
from robot_cl.core.settings import between, checked
from robot_cl_hardware.presentation import Servo, presentation_of
from robot_cl_hardware.readings import Readings
from robot_cl_hardware.robot import HardwareRobot
from robot_cl_hardware.ros.arm import Arm, ArmSettings
from robot_cl_hardware.ros.commanders import Commander, commander
from robot_cl_hardware.ros.driver_link import OBJECT_POSES, Description, DriverLink
from robot_cl_hardware.ros.objects import ObjectSubscriber
from robot_cl_hardware.ros.subscribers import (
    CameraSubscriber,
    JointSubscriber,
    Subscriber,
    SubscriberContext,
    require,
)
from robot_cl_hardware.settings import Line, built, check_crop, entries

_POSES_S = 0.15
_MAX_SPEED = 1.0
_RATE_HZ = 50


@checked()
@dataclass(frozen=True)
class CameraSettings:
    topic: str = ""
    qos: str | None = None
    crop: Sequence[int] | None = None
    steady_lag: bool | None = None
    """Whether a steady lag is only in its stamps. With None, that is assumed of usb_cam."""

    def __post_init__(self) -> None:
        check_crop("crop", self.crop)


@checked("robot")
@dataclass(frozen=True)
class RosSettings(ArmSettings):
    """The keys of a `RosRobot`'s config. Those of `ArmSettings` describe a single arm."""

    arms: Mapping[str, Any] | None = None
    """For a pair: by side, the keys of `ArmSettings`. Joints' names get their side as a prefix."""
    cameras: Mapping[str, Any] | None = None
    """By name, a topic, or the keys of `CameraSettings`."""
    rate_hz: Annotated[float, between(1, 500)] | None = None
    max_speed: Annotated[float, between(0.001, 100)] | None = None
    """In rad/s, for each joint that has none of its own. It can only lower our driver's limits."""
    units: str = "rad"
    name_prefix: str = ""
    name_suffix: str = ""
    qos: str = "auto"
    """reliable, best_effort, or auto to follow each publisher."""
    stamps: bool = True
    """Whether to believe the messages' stamps, rather than their arrival."""
    use_sim_time: bool | None = None
    """Whether to follow /clock. With None, only if our driver does."""
    connect_s: Annotated[float, between(0.1, 600)] = 5.0
    """How long to wait for each thing that is missing."""
    driver_s: float | None = None
    """The same for our driver node, if that differs."""
    precautions: Mapping[str, Any] | None = None

    def with_driver(self, driver: Description) -> RosSettings:
        """Returns these settings, with our driver's description in place of those left out."""
        return replace(
            self,
            joints=driver.joint_settings,
            cameras=driver.camera_topics if self.cameras is None else self.cameras,
            use_sim_time=driver.use_sim_time if self.use_sim_time is None else self.use_sim_time,
            precautions=driver.precautions_with(entries("robot.precautions", self.precautions)),
        )


class RosRobot(HardwareRobot):
    """Connects at once, and names all that is missing before anything can move.

    Its keywords are the fields of `RosSettings`. With none of `controllers`, `joints` and `arms`,
    it takes its description from our driver node, and what is given here changes that.
    """

    own_clock: Clock | None = None
    simulated = False
    _link: DriverLink | None = None

    def __init__(self, clock: Clock, **keys: Any) -> None:
        settings = built(RosSettings, "robot", keys)
        namespace, self._connect_s = settings.namespace or "", settings.connect_s
        with contextlib.ExitStack() as stack:
            self._node = stack.enter_context(connection(bool(settings.use_sim_time)))
            if not (settings.controllers or settings.joints or settings.arms):
                if any(entries("robot.gripper", settings.gripper).values()):
                    raise InputError("robot.gripper needs robot.controllers or robot.joints.")
                self._link = DriverLink(self._node, namespace, settings.driver_s or self._connect_s)
                driver = self._link.description
                settings = settings.with_driver(driver)
                self.simulated, self.calibration = driver.simulated, driver.calibration
            precautions = built(Precautions, "robot.precautions", settings.precautions)
            rate_hz = settings.rate_hz or (driver.spec.rate_hz if self._link else _RATE_HZ)
            cameras = entries("robot.cameras", settings.cameras)

            self._follow_time(clock, bool(settings.use_sim_time))
            self._arms = self._find_arms(settings, commanded=not precautions.dry_run)
            for arm in self._arms.values() if self._link is None else ():
                arm.find_scales()
            context = SubscriberContext(
                self._node, self._clock, precautions.timeout_s, settings.qos, settings.stamps
            )
            self._subscribe(context, namespace, cameras)
            self._open_commanders(namespace, 1 / rate_hz, precautions.dry_run)
            require([self._shared, *self._checks()], self._connect_s)

            self._describe(self._joints(settings.max_speed), list(cameras), rate_hz, precautions)
            self._calibrate(settings)
            self._stack = stack.pop_all()

    @property
    def stop_reason(self) -> str | None:
        return self._stop_reason or (self._link.status.stop_reason if self._link else None)

    @property
    def warnings(self) -> list[str]:
        problems = [*(check() for check in self._checks()), self._objects.problem]
        return super().warnings + [problem for problem in problems if problem]

    def stop(self, reason: str) -> None:
        super().stop(reason)
        if self._link is not None:
            self._link.stop()  # So that it outlasts this process.

    def reset(self, task: Task, seed: int) -> None:
        if self._link and self._link.description.has_scene and not self.precautions.dry_run:
            self._link.reset_scene(task.name, seed)
            since = self._clock.now()
            if not wait_for(lambda: min(self._readings.times.values()) > since, self._connect_s):
                raise InputError("The simulator was reset, but has published nothing since.")
            self._objects.forget()
            time.sleep(_POSES_S)
        super().reset(task, seed)

    def succeeded(self) -> bool | None:
        return self._link.success if self._link else None

    def object_poses(self) -> dict[str, list[float]]:
        return self._objects.poses()

    def close(self) -> None:
        self._stack.close()

    def _recover(self) -> None:
        if self._link is not None:
            self._link.reset_stop()

    def _checks(self) -> list[Callable[[], str | None]]:
        receiving = [subscriber.problem for subscriber in self._subscribers]
        return receiving + [sender.problem for sender, _ in self._commanders]

    def _shared(self) -> str | None:
        """Returns a problem if another arm would also get the commands for our driver's arm."""
        if self._link is None:
            return None
        for arm in self._arms.values():
            takers = max(
                (self._node.count_subscribers(each.topic) for each in arm.command_topics), default=0
            )
            if takers > 1 and self._node.count_publishers(arm.topic) > 1:
                return (
                    f"Two arms publish {arm.topic} and take the same commands. Give one another "
                    "namespace. A driver that was killed counts for 20 s."
                )
        return None

    def _send(self, positions: Floats) -> None:
        if problem := self._shared():  # The other may start, or be discovered, at any time.
            return self.stop(problem)
        if self._link is not None and self._link.has_changed:
            return self.stop("The driver's calibration or settings have changed. Start again.")
        values, now = positions.tolist(), self._clock.now()
        for sender, columns in self._commanders:
            sender.send([line(values[column]) for column, line in columns], now)
        if self._echo.get_subscription_count():
            echo = JointState(name=self.native_spec.joint_names, position=values)
            echo.header.stamp = self._node.get_clock().now().to_msg()
            self._echo.publish(echo)

    def _follow_time(self, clock: Clock, use_sim_time: bool) -> None:
        self._clock = clock
        if use_sim_time:
            parameter = self._node.get_parameter("use_sim_time")
            self._node.set_parameters([type(parameter)(parameter.name, value=True)])
            self._clock = self.own_clock = RosClock(self._node)
            if not wait_for(self._clock.now, self._connect_s):
                raise InputError("use_sim_time is true, but nothing publishes /clock.")

    def _find_arms(self, settings: RosSettings, commanded: bool) -> dict[str, Arm]:
        """Returns each arm by the prefix of its joints' names."""
        if not (sides := entries("robot.arms", settings.arms)):
            return {"": Arm(self._node, "robot", settings, self._connect_s, commanded)}
        shared = {field.name: getattr(settings, field.name) for field in fields(ArmSettings)}
        arms = {}
        for side, given in sides.items():
            key = f"robot.arms.{side}"
            own = built(ArmSettings, key, shared | entries(key, given))
            arms[f"{side}_"] = Arm(self._node, key, own, self._connect_s, commanded)
        return arms

    def _joints(self, max_speed: float | None) -> list[Dimension]:
        if self._link is not None:
            return self._link.description.joints_within(max_speed)
        speed = max_speed or _MAX_SPEED
        return [joint for side, arm in self._arms.items() for joint in arm.dimensions(side, speed)]

    def _calibrate(self, settings: RosSettings) -> None:
        """Reads any calibration, and presents the joints in the names and units asked for."""
        servos: dict[str, Servo] = {}
        for prefix, arm in self._arms.items():
            servos |= arm.servos(prefix)
        driver = self._link.description if self._link else None
        if driver is not None:
            servos = {name: driver.as_driven(name, servo) for name, servo in servos.items()}
        if servos:
            self.calibration = {name: servo.record for name, servo in servos.items()}
            for prefix, arm in self._arms.items():
                for source, values in arm.ranges.items():
                    # With another range the same numbers mean other angles, as after calibrating.
                    record = self.calibration.get(prefix + arm.joints[source][0], {})
                    record["ros_at_low"], record["ros_at_high"] = values
        shown_as = settings.units, settings.name_prefix, settings.name_suffix
        if driver is not None and shown_as == ("rad", "", ""):
            self.present(driver.presentation)
        else:
            self.present(presentation_of(self.native_spec.joints, servos, *shown_as))

    def _subscribe(
        self, context: SubscriberContext, namespace: str, cameras: Mapping[str, Any]
    ) -> None:
        node = self._node
        order = [(prefix, source) for prefix, arm in self._arms.items() for source in arm.joints]
        self._columns = {place: column for column, place in enumerate(order)}
        self._readings = Readings(len(order))
        self._subscribers: list[Subscriber] = []
        for prefix, arm in self._arms.items():
            for topic, sources in arm.state_topics.items():
                joints = {name: (self._columns[prefix, name], arm.line(name)) for name in sources}
                self._subscribers.append(JointSubscriber(context, topic, self._readings, joints))
        spaces = {arm.namespace for arm in self._arms.values()}
        shared = namespace or (spaces.pop() if len(spaces) == 1 else "")
        for name, given in cameras.items():
            given = {"topic": given} if isinstance(given, str) else given
            own = built(CameraSettings, f"robot.cameras.{name}", given)
            topic = resolved(node, shared, own.topic or f"{name}/image_raw")
            self._subscribers.append(
                CameraSubscriber(
                    context, topic, own.qos, self._readings, name, own.crop, own.steady_lag
                )
            )
        self._objects = ObjectSubscriber(node, resolved(node, namespace, OBJECT_POSES))

    def _open_commanders(self, namespace: str, period: float, dry_run: bool) -> None:
        self._commanders: list[tuple[Commander, list[tuple[int, Line]]]] = []
        if dry_run:
            return
        topics = [command.topic for arm in self._arms.values() for command in arm.command_topics]
        if len(set(topics)) < len(topics):
            raise InputError(
                "Both arms have one controller. Give each its namespace or controller."
            )
        for prefix, arm in self._arms.items():
            for command in arm.command_topics:
                columns = [
                    (self._columns[prefix, j], arm.line(j).inverse()) for j in command.joints
                ]
                self._commanders.append((commander(self._node, command, period), columns))
        # Forward commands carry no names, so a bag needs these.
        echo = resolved(self._node, namespace, "joint_commands")
        self._echo = self._node.create_publisher(JointState, echo, 10)
