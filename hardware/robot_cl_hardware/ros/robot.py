"""A robot behind ROS 2 topics: ros2_control's, or those of our driver node."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from robot_cl_hardware.ros.connection import RosClock, connection, resolved, wait_for

# isort: split
from sensor_msgs.msg import JointState

from robot_cl.core import Clock, Floats, InputError, Precautions, Task, check_range
from robot_cl_hardware.presentation import presentation_of
from robot_cl_hardware.readings import Readings
from robot_cl_hardware.robot import HardwareRobot
from robot_cl_hardware.ros.arm import Arm, ArmSettings
from robot_cl_hardware.ros.commanders import Commander, commander
from robot_cl_hardware.ros.driver_link import OBJECT_POSES, DriverLink
from robot_cl_hardware.ros.feeds import CameraFeed, Feed, JointFeed, Listening, require
from robot_cl_hardware.ros.objects import ObjectFeed
from robot_cl_hardware.settings import Line, built, check_crop, entries

_POSES_S = 0.15
_MAX_SPEED = 1.0


@dataclass(frozen=True)
class CameraSettings:
    topic: str = ""
    qos: str | None = None
    crop: Sequence[int] | None = None

    def __post_init__(self) -> None:
        check_crop("crop", self.crop)


class RosRobot(HardwareRobot):
    """Connects at once, and names all that is missing before anything can move.

    With none of `controllers`, `joints` and `arms`, it takes its description from our driver node,
    and what is given here changes that.

    Args:
        arms: For a pair: by side, the keys from `namespace` to `legacy_calibration`, which are
            explained in `ArmSettings`. Each joint's name gets its side as a prefix.
        cameras: By name, a topic, or a `topic` with a `qos` and a `crop`.
        max_speed: In rad/s, for each joint that has none of its own. None: 1. It can lower our
            driver's limits, but not raise them.
        qos: auto follows each publisher. Or reliable, or best_effort.
        stamps: Whether to believe the messages' stamps, rather than their arrival.
        use_sim_time: Whether to follow /clock. None: as our driver does, or else no.
        connect_s: How long to wait for each thing that is missing.
        driver_s: The same for our driver node, if that differs.
    """

    own_clock: Clock | None = None
    simulated = False

    def __init__(
        self,
        clock: Clock,
        *,
        namespace: str | None = None,
        controllers: str | None = None,
        controller: str | Sequence[str] | None = None,
        tf_prefix: str | None = None,
        joint_states: str | None = None,
        commands: str | None = None,
        joints: Mapping[str, Any] | None = None,
        calibration: str | None = None,
        legacy_calibration: str | None = None,
        arms: Mapping[str, Any] | None = None,
        cameras: Mapping[str, Any] | None = None,
        rate_hz: float | None = None,
        max_speed: float | None = None,
        units: str = "rad",
        name_prefix: str = "",
        name_suffix: str = "",
        qos: str = "auto",
        stamps: bool = True,
        use_sim_time: bool | None = None,
        connect_s: float = 5.0,
        driver_s: float | None = None,
        precautions: Mapping[str, Any] | None = None,
    ) -> None:
        check_range("robot.rate_hz", 50 if rate_hz is None else rate_hz, 1, 500)
        check_range("robot.max_speed", _MAX_SPEED if max_speed is None else max_speed, 0.001, 100)
        check_range("robot.connect_s", connect_s, 0.1, 600)
        lone = {
            "namespace": namespace,
            "controllers": controllers,
            "controller": controller,
            "tf_prefix": tf_prefix,
            "joint_states": joint_states,
            "commands": commands,
            "joints": joints,
            "calibration": calibration,
            "legacy_calibration": legacy_calibration,
        }
        space, self._connect_s = namespace or "", connect_s
        own_care = entries("robot.precautions", precautions)
        with contextlib.ExitStack() as stack:
            self._node = stack.enter_context(connection(bool(use_sim_time)))
            self._link = None
            if not (controllers or joints or arms):
                self._link = DriverLink(self._node, space, driver_s or connect_s)
                described = self._link.description
                lone["joints"], own_care = (
                    described.joint_settings,
                    described.precautions_with(own_care),
                )
                cameras = described.camera_topics if cameras is None else cameras
                rate_hz = rate_hz or described.spec.rate_hz
                use_sim_time = described.use_sim_time if use_sim_time is None else use_sim_time
                self.simulated, self.calibration = described.simulated, described.calibration
            care = built(Precautions, "robot.precautions", own_care)
            self._follow_time(clock, bool(use_sim_time))
            listening = Listening(self._node, self._clock, care.timeout_s, qos, stamps)
            self._arms = self._find_arms(lone, arms, commanded=not care.dry_run)
            self._listen(listening, space, entries("robot.cameras", cameras))
            self._open_outlets(space, 1 / (rate_hz or 50), care.dry_run)
            require([self._shared, *self._checks()], connect_s)

            if self._link is not None:
                native = described.joints_within(max_speed)
            else:
                speed = max_speed or _MAX_SPEED
                native = [d for p, arm in self._arms.items() for d in arm.dimensions(p, speed)]
            self._describe(native, list(entries("robot.cameras", cameras)), rate_hz or 50, care)
            servos = {n: s for p, arm in self._arms.items() for n, s in arm.servos(p).items()}
            if self._link is not None:
                servos = {name: described.as_driven(name, servo) for name, servo in servos.items()}
            self.calibration = {n: servo.record for n, servo in servos.items()} or self.calibration
            if self._link is not None and (units, name_prefix, name_suffix) == ("rad", "", ""):
                self.present(described.presentation)
            else:
                self.present(presentation_of(native, servos, units, name_prefix, name_suffix))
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
        return [feed.problem for feed in self._feeds] + [each.problem for each, _ in self._outlets]

    def _shared(self) -> str | None:
        """Commands that suit our driver's arm would reach another that has the same topics."""
        for arm in self._arms.values() if self._link else ():
            takers = max((self._node.count_subscribers(o.topic) for o in arm.outlets), default=0)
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
        for outlet, columns in self._outlets:
            outlet.send([line(values[column]) for column, line in columns], now)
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

    def _find_arms(self, lone: Mapping[str, Any], pair: object, commanded: bool) -> dict[str, Arm]:
        """Returns each arm by the prefix of its joints' names."""
        if not (sides := entries("robot.arms", pair)):
            given = {"": ("robot", lone)}
        else:
            # What a side does not say, it shares.
            keys = {side: f"robot.arms.{side}" for side in sides}
            given = {f"{s}_": (key, {**lone, **entries(key, sides[s])}) for s, key in keys.items()}
        return {
            prefix: Arm(self._node, key, built(ArmSettings, key, own), self._connect_s, commanded)
            for prefix, (key, own) in given.items()
        }

    def _listen(self, listening: Listening, namespace: str, cameras: Mapping[str, Any]) -> None:
        node = self._node
        order = [(prefix, source) for prefix, arm in self._arms.items() for source in arm.joints]
        self._columns = {place: column for column, place in enumerate(order)}
        self._readings = Readings(len(order))
        self._feeds: list[Feed] = []
        for prefix, arm in self._arms.items():
            joints = {name: (self._columns[prefix, name], arm.line(name)) for name in arm.joints}
            self._feeds.append(JointFeed(listening, arm.topic, self._readings, joints))
        for name, given in cameras.items():
            given = {"topic": given} if isinstance(given, str) else given
            own = built(CameraSettings, f"robot.cameras.{name}", given)
            topic = resolved(node, namespace, own.topic or f"{name}/image_raw")
            self._feeds.append(
                CameraFeed(listening, topic, own.qos, self._readings, name, own.crop)
            )
        self._objects = ObjectFeed(node, resolved(node, namespace, OBJECT_POSES))

    def _open_outlets(self, namespace: str, period: float, dry_run: bool) -> None:
        self._outlets: list[tuple[Commander, list[tuple[int, Line]]]] = []
        if dry_run:
            return
        topics = [outlet.topic for arm in self._arms.values() for outlet in arm.outlets]
        if len(set(topics)) < len(topics):
            raise InputError(
                "Both arms have one controller. Give each its namespace or controller."
            )
        for prefix, arm in self._arms.items():
            for outlet in arm.outlets:
                columns = [(self._columns[prefix, j], arm.line(j).inverse()) for j in outlet.joints]
                sender = commander(self._node, outlet.kind, outlet.topic, outlet.joints, period)
                self._outlets.append((sender, columns))
        # Forward commands carry no names, so a bag needs these.
        echo = resolved(self._node, namespace, "joint_commands")
        self._echo = self._node.create_publisher(JointState, echo, 10)
