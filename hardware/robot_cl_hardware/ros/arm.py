"""One arm under ros2_control: which joints it has, their limits, and where its commands go."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from std_msgs.msg import String

from robot_cl.core import Dimension, InputError
from robot_cl.core.spec import is_gripper
from robot_cl_hardware.calibration import read_calibration, read_legacy
from robot_cl_hardware.presentation import Servo
from robot_cl_hardware.ros.commanders import KINDS, unheard
from robot_cl_hardware.ros.connection import LATCHED, resolved, wait_for
from robot_cl_hardware.ros.controllers import Controller, Kind, choose, read_controllers
from robot_cl_hardware.ros.urdf import UrdfJoint, read_urdf
from robot_cl_hardware.settings import JointSettings, Line, entries, joint_settings

FORWARD = "forward_position_controller/commands"
TRAJECTORY = "joint_trajectory_controller/joint_trajectory"

_DISCOVERY_S = 1.0
"""How long the rest of a process's topics may take to show up, once one has."""


@dataclass(frozen=True)
class ArmSettings:
    namespace: str | None = None
    """By default, that in the controllers' file."""
    controllers: str | None = None
    controller: str | Sequence[str] = ()
    tf_prefix: str = ""
    joint_states: str = "joint_states"
    commands: str = FORWARD
    """Without `controllers`: the topic that takes all of `joints`, in their order."""
    joints: Mapping[str, Any] | None = None
    calibration: str | None = None
    legacy_calibration: str | None = None


@dataclass(frozen=True)
class CommandTopic:
    kind: Kind
    topic: str
    joints: Sequence[str]


class Arm:
    """One arm's joints, by their names in ROS and in the order of its controllers.

    Args:
        commanded: Whether its controllers must be running.
    """

    def __init__(
        self, node: Any, key: str, settings: ArmSettings, connect_s: float, commanded: bool
    ) -> None:
        self._node, self._settings, self._connect_s = node, settings, connect_s
        self.namespace = settings.namespace or ""
        if settings.controllers:
            self.command_topics = self._from_file(settings.controllers)
            sources = [joint for command in self.command_topics for joint in command.joints]
        else:
            given = entries(f"{key}.joints", settings.joints).items()
            sources = [entries(f"{key}.joints.{n}", own).get("source") or n for n, own in given]
            if not sources:
                raise InputError(f"{key} needs `controllers` or `joints`.")
            self.command_topics = [self._from_topic(sources)] if commanded else []
        self.joints = joint_settings(f"{key}.joints", settings.joints, sources)
        self.topic = resolved(node, self.namespace, settings.joint_states)
        self._urdf: dict[str, UrdfJoint] = {}
        self._description = resolved(node, self.namespace, "robot_description")
        node.create_subscription(String, self._description, self._on_description, LATCHED)

    def line(self, source: str) -> Line:
        """Returns the conversion from a joint's value in ROS to ours."""
        return self.joints[source][1].to_si()[1]

    def dimensions(self, prefix: str, max_speed: float) -> list[Dimension]:
        """Returns the joints with their limits. It may wait for the URDF to be published."""
        limited = all(None not in (own.low, own.high) for _, own in self.joints.values())
        if not limited or self._node.count_publishers(self._description):
            wait_for(lambda: self._urdf, _DISCOVERY_S if limited else self._connect_s)
        return [
            self._dimension(source, prefix + name, own, max_speed)
            for source, (name, own) in self.joints.items()
        ]

    def servos(self, prefix: str) -> dict[str, Servo]:
        """Returns the calibrated joints.

        As in the SO-101's published model, a joint is zero at the middle of its range, and a
        gripper is closed at its lower limit.
        """
        if not self._settings.calibration:
            return {}
        motors = read_calibration(self._settings.calibration)
        legacy = self._settings.legacy_calibration
        old = read_legacy(legacy, motors) if legacy else {}
        servos = {}
        for source, (name, own) in self.joints.items():
            if name in motors:
                grips = is_gripper(name)
                # A config that narrows its range does not change where it is closed.
                whole = replace(own, low=None) if source in self._urdf else own
                closed = self._dimension(source, name, whole, 1).low if grips else None
                to_rad = motors[name].to_rad(grips).then(Line(1, closed or 0))
                servos[prefix + name] = Servo(motors[name], grips, to_rad, old.get(name))
        return servos

    def _dimension(self, source: str, name: str, own: JointSettings, max_speed: float) -> Dimension:
        if (joint := self._urdf.get(source)) is None:
            return own.dimension(name, own.to_si()[0], None, max_speed)
        unit = own.to_si(joint.unit)[0]
        dimension = own.dimension(name, unit, [own.line(end) for end in joint.ends], max_speed)
        speed = min(dimension.max_speed or math.inf, joint.speed)
        return Dimension(name, unit, dimension.low, dimension.high, speed)

    def _on_description(self, message: Any) -> None:
        self._urdf = read_urdf(message.data)

    def _from_file(self, path: str) -> list[CommandTopic]:
        controllers = read_controllers(path, str(self._settings.tf_prefix))
        spaces = {controller.namespace for controller in controllers}
        wanted = self.namespace.strip("/")
        if len(spaces) > 1:
            if wanted not in spaces:
                raise InputError(
                    f"{path} has several namespaces: {', '.join(sorted(spaces))}. Give one as "
                    "robot.namespace, or describe a pair under robot.arms."
                )
            controllers = [each for each in controllers if each.namespace == wanted]
        if self._settings.namespace is None:
            self.namespace = controllers[0].namespace

        def topic(controller: Controller) -> str:
            return resolved(self._node, self.namespace, controller.topic)

        def running() -> list[Controller]:
            return [each for each in controllers if self._node.count_subscribers(topic(each))]

        names = self._settings.controller
        names = [names] if isinstance(names, str) else list(names)
        if not names and sum(not controller.is_gripper for controller in controllers) > 1:
            if not wait_for(running, self._connect_s):
                raise InputError(unheard(self._node, " and ".join(map(topic, controllers))))
            time.sleep(_DISCOVERY_S)
        chosen = choose(controllers, names, running())
        return [CommandTopic(each.kind, topic(each), each.joints) for each in chosen]

    def _from_topic(self, joints: Sequence[str]) -> CommandTopic:
        topic = resolved(self._node, self.namespace, self._settings.commands)

        def kinds() -> list[Kind]:
            takers = self._node.get_subscriptions_info_by_topic(topic)
            return [KINDS[taker.topic_type] for taker in takers if taker.topic_type in KINDS]

        # If nothing takes it, that is reported with whatever else is missing.
        found = wait_for(kinds, self._connect_s)
        return CommandTopic(kinds()[0] if found else "forward", topic, joints)
