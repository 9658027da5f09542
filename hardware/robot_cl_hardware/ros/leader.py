"""A leader arm that publishes its joints, as a teacher."""

import contextlib
import time
from collections.abc import Mapping
from typing import Annotated, Any

from robot_cl_hardware.ros.connection import LATCHED, connection, resolved, wait_for

# isort: split
from std_msgs.msg import String

from robot_cl.core import Precautions, WallClock
from robot_cl.core.settings import between, checked
from robot_cl.core.spec import is_gripper
from robot_cl_hardware.leader import Leader
from robot_cl_hardware.ros.arm import DISCOVERY_S
from robot_cl_hardware.ros.gripper import stretched
from robot_cl_hardware.ros.subscribers import (
    JointSubscriber,
    Subscriber,
    SubscriberContext,
    require,
)
from robot_cl_hardware.ros.urdf import UrdfJoint, read_urdf
from robot_cl_hardware.settings import joint_settings


@checked("teacher")
class RosLeader(Leader):
    """Reads a leader arm from a JointState topic. `joints` is as in `RosRobot`."""

    def __init__(
        self,
        *,
        topic: str = "leader/joint_states",
        joints: Mapping[str, Any] | None = None,
        qos: str = "auto",
        connect_s: Annotated[float, between(0.1, 600)] = 5.0,
    ) -> None:
        with contextlib.ExitStack() as stack:
            node = stack.enter_context(connection())
            timeout_s = Precautions().timeout_s
            context = SubscriberContext(node, WallClock(), timeout_s, qos, stamps=False)
            self._states = _AnyJoints(context, resolved(node, "", topic))
            require([self._states.problem], connect_s)
            self._joints = joint_settings("teacher.joints", joints, list(self._states.positions))
            self._lines = {source: own.to_si()[1] for source, (_, own) in self._joints.items()}
            if any(map(is_gripper, self._joints)):
                for source, joint in _urdf_beside(node, self._states.topic, connect_s).items():
                    if joint.range and source in self._joints:
                        own = self._joints[source][1]
                        self._lines[source] = stretched(joint.range, joint.ends).then(own.line)
            self._stack = stack.pop_all()

    def pose(self) -> tuple[Mapping[str, float], float]:
        read = {source: self._states.positions[source] for source in self._joints}
        pose = {name: self._lines[s](read[s][0]) for s, (name, _) in self._joints.items()}
        return pose, min((at for _, at in read.values()), default=time.monotonic())

    def close(self) -> None:
        self._stack.close()


def _urdf_beside(node: Any, topic: str, connect_s: float) -> dict[str, UrdfJoint]:
    """Returns the joints of the URDF in a topic's namespace, if one is published there."""
    joints: dict[str, UrdfJoint] = {}
    description = f"{topic.rpartition('/')[0]}/robot_description"
    node.create_subscription(
        String, description, lambda m: joints.update(read_urdf(m.data)), LATCHED
    )
    if wait_for(lambda: node.count_publishers(description), DISCOVERY_S):
        wait_for(lambda: joints, connect_s)
    return dict(joints)


class _AnyJoints(Subscriber):
    types = JointSubscriber.types

    def __init__(self, context: SubscriberContext, topic: str) -> None:
        super().__init__(context, topic)
        self.positions: dict[str, tuple[float, float]] = {}

    def _take(self, message: Any, time: float) -> None:
        if not message.name or len(message.name) != len(message.position):
            raise ValueError("it needs one position for each name")
        named = zip(message.name, message.position, strict=True)
        self.positions = self.positions | {name: (at, time) for name, at in named}
