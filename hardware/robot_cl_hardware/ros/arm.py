"""One arm under ros2_control: which joints it has, their limits, and where its commands go."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from std_msgs.msg import String

from robot_cl.core import Dimension, InputError, unknown_name
from robot_cl.core.spec import is_gripper
from robot_cl_hardware.calibration import read_calibration, read_legacy
from robot_cl_hardware.presentation import Servo
from robot_cl_hardware.ros.commanders import KINDS, CommandTopic, gripper_actions, unheard
from robot_cl_hardware.ros.connection import LATCHED, resolved, wait_for
from robot_cl_hardware.ros.controllers import (
    Controller,
    Kind,
    choose,
    read_controllers,
    several_namespaces,
)
from robot_cl_hardware.ros.gripper import GripperSettings, stretched
from robot_cl_hardware.ros.urdf import UrdfJoint, read_urdf
from robot_cl_hardware.settings import JointSettings, Line, built, entries, joint_settings

FORWARD = "forward_position_controller/commands"
TRAJECTORY = "joint_trajectory_controller/joint_trajectory"

DISCOVERY_S = 1.0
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
    gripper: Mapping[str, Any] | None = None
    """The keys of `GripperSettings`."""
    calibration: str | None = None
    legacy_calibration: str | None = None


class Arm:
    """One arm's joints, by their names in ROS and in the order of its controllers.

    Args:
        commanded: Whether its controllers must be running.

    Attributes:
        state_topics: The joints to read from each topic.
        ranges: For a joint with a scale of its own, its values in ROS at its two limits.
    """

    def __init__(
        self, node: Any, key: str, settings: ArmSettings, connect_s: float, commanded: bool
    ) -> None:
        self._node, self._settings, self._connect_s = node, settings, connect_s
        self._key, self._commanded = key, commanded
        self._gripper = gripper = built(GripperSettings, f"{key}.gripper", settings.gripper)
        self.namespace = settings.namespace or ""
        apart = [gripper.joint] if gripper.action and gripper.joint else []
        if settings.controllers:
            self.command_topics = self._from_file(settings.controllers, apart)
            sources = [joint for command in self.command_topics for joint in command.joints]
        else:
            given = entries(f"{key}.joints", settings.joints).items()
            sources = [entries(f"{key}.joints.{n}", own).get("source") or n for n, own in given]
            if not (sources := [source for source in sources if source not in apart]):
                raise InputError(f"{key} needs `controllers` or `joints`.")
            self.command_topics = [self._from_topic(sources)] if commanded else []
        if gripper.action and commanded:
            self.command_topics.append(self._from_action(gripper.action, apart))
        takes_goals = any("gripper" in command.kind for command in self.command_topics)
        if gripper.max_effort and commanded and not takes_goals:
            raise InputError(
                f"{key}.gripper.max_effort would limit nothing, as only a gripper's action takes a "
                "force. Remove it, and limit the force in the gripper's driver."
            )
        self.joints = joint_settings(f"{key}.joints", settings.joints, [*sources, *apart])
        self.topic = resolved(node, self.namespace, settings.joint_states)
        self.state_topics = self._state_topics()
        self.ranges = {self._gripper_joint(): gripper.range} if gripper.range else {}
        self._scales: dict[str, tuple[Line, tuple[float, float]]] = {}
        self._urdf: dict[str, UrdfJoint] = {}
        self._description = resolved(node, self.namespace, "robot_description")
        node.create_subscription(String, self._description, self._on_description, LATCHED)

    def find_scales(self) -> None:
        """Settles `line` for a gripper with a scale of its own, for which it waits for the URDF."""
        if self.ranges or any(map(is_gripper, self.joints)):
            self._await_urdf()
        known = {source: joint.range for source, joint in self._urdf.items() if joint.range}
        self.ranges = {s: known[s] for s in self.joints if s in known} | self.ranges
        for source, values in self.ranges.items():
            ends = self._stroke(source)
            self._scales[source] = stretched(values, ends), ends

    def line(self, source: str) -> Line:
        """Returns the conversion from a joint's value in ROS to ours."""
        own = self.joints[source][1]
        return self._scales[source][0].then(own.line) if source in self._scales else own.to_si()[1]

    def dimensions(self, prefix: str, max_speed: float) -> list[Dimension]:
        """Returns the joints with their limits. It may wait for the URDF to be published."""
        if not self._is_limited or self._node.count_publishers(self._description):
            self._await_urdf()
        scaled = {source for source, joint in self._urdf.items() if joint.range}
        settled = {s for s, (_, ends) in self._scales.items() if ends == self._stroke(s)}
        if late := scaled.union(self._scales).intersection(self.joints) - settled:
            raise InputError(f"The URDF came too late to give the scale of {min(late)}. Try again.")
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

    @property
    def _is_limited(self) -> bool:
        return all(None not in (own.low, own.high) for _, own in self.joints.values())

    def _await_urdf(self) -> None:
        wait_for(lambda: self._urdf, DISCOVERY_S if self._is_limited else self._connect_s)

    def _stroke(self, source: str) -> tuple[float, float]:
        """Returns where a gripper's range begins and ends, before the config's sign and offset."""
        name, own = self.joints[source]
        if source in self._urdf:
            low, high = self._urdf[source].ends
        else:
            limits = own.dimension(name, own.to_si()[0], None, 1)
            low, high = sorted(own.line.inverse()(end or 0) for end in (limits.low, limits.high))
        file = self._settings.calibration
        if file and (motor := read_calibration(file).get(name)):
            high = low + abs(motor.to_rad(True).scale) * (motor.range_max - motor.range_min)
        if not 0 < high - low < math.inf:
            raise InputError(f"{self._key}.gripper.range needs two limits, which {source} lacks.")
        return low, high

    def _dimension(self, source: str, name: str, own: JointSettings, max_speed: float) -> Dimension:
        joint = self._urdf.get(source)
        ends = joint.ends if joint else None
        if source in self._scales:
            low, high = self._scales[source][1]
            ends = (max(low, ends[0]), min(high, ends[1])) if ends else (low, high)
        unit = own.to_si(joint.unit if joint else "rad")[0]
        dimension = own.dimension(name, unit, ends and [own.line(end) for end in ends], max_speed)
        if joint is None:
            return dimension
        return replace(dimension, max_speed=min(dimension.max_speed or math.inf, joint.speed))

    def _gripper_joint(self) -> str:
        if (joint := self._gripper.joint) is not None:
            if joint not in self.joints:
                raise unknown_name(f"{self._key}.gripper.joint", joint, self.joints)
            return joint
        found = [s for s, (name, _) in self.joints.items() if is_gripper(s) or is_gripper(name)]
        if len(found) != 1:
            raise InputError(f"Give {self._key}.gripper.joint: one of {', '.join(self.joints)}.")
        return found[0]

    def _state_topics(self) -> dict[str, list[str]]:
        topics = dict.fromkeys(self.joints, self.topic)
        if own := self._gripper.joint_states:
            topics[self._gripper_joint()] = resolved(self._node, self.namespace, own)
        return {topic: [j for j in topics if topics[j] == topic] for topic in topics.values()}

    def _on_description(self, message: Any) -> None:
        self._urdf = read_urdf(message.data)

    def _from_file(self, path: str, apart: Sequence[str]) -> list[CommandTopic]:
        """Returns the chosen controllers, without a gripper's whose joint is `apart`."""
        given = self._settings.namespace
        controllers = read_controllers(path, str(self._settings.tf_prefix), given)
        if given is None:
            controllers = [each for each in controllers if not each.namespace] or controllers
            if len({each.namespace for each in controllers}) > 1:
                raise several_namespaces(path, controllers)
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
            time.sleep(DISCOVERY_S)
        commands = []
        for each in choose(controllers, names, running()):
            if not set(apart) & set(each.joints):
                commands.append(
                    CommandTopic(each.kind, topic(each), each.joints, self._effort(each))
                )
            elif not each.is_gripper:
                raise InputError(
                    f"{each.name} already moves {apart[0]}. Remove {self._key}.gripper.action."
                )
        return commands

    def _effort(self, controller: Controller) -> float | None:
        effort = self._gripper.max_effort
        effort = controller.max_effort if effort is None else effort
        if controller.needs_effort and self._commanded and not effort:
            raise InputError(
                f"{controller.name} is an effort controller, which does not move without a force. "
                f"Give {self._key}.gripper.max_effort, in N or N m."
            )
        return effort

    def _from_action(self, name: str, joints: Sequence[str]) -> CommandTopic:
        action, effort = resolved(self._node, self.namespace, name), self._gripper.max_effort
        if effort is None:
            raise InputError(
                f"Give {self._key}.gripper.max_effort: the force with which {action} grips, in N "
                "or N m. Give 0 only if its driver chooses the force."
            )
        # If it has no server, that is reported with whatever else is missing.
        wait_for(lambda: action in gripper_actions(self._node), self._connect_s)
        kind = gripper_actions(self._node).get(action, "gripper")
        return CommandTopic(kind, action, joints, effort, preempts=False)

    def _from_topic(self, joints: Sequence[str]) -> CommandTopic:
        topic = resolved(self._node, self.namespace, self._settings.commands)

        def kinds() -> list[Kind]:
            takers = self._node.get_subscriptions_info_by_topic(topic)
            return [KINDS[taker.topic_type] for taker in takers if taker.topic_type in KINDS]

        # If nothing takes it, that is reported with whatever else is missing.
        found = wait_for(kinds, self._connect_s)
        return CommandTopic(kinds()[0] if found else "forward", topic, joints)
