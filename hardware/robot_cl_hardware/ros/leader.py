"""A leader arm that publishes its joints, as a teacher."""

import contextlib
import time
from collections.abc import Mapping
from typing import Annotated, Any

from robot_cl_hardware.ros.connection import connection, resolved

# isort: split
from robot_cl.core import Precautions, WallClock
from robot_cl.core.settings import between, checked
from robot_cl_hardware.leader import Leader
from robot_cl_hardware.ros.subscribers import (
    JointSubscriber,
    Subscriber,
    SubscriberContext,
    require,
)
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
            self._stack = stack.pop_all()

    def pose(self) -> tuple[Mapping[str, float], float]:
        read = {source: self._states.positions[source] for source in self._joints}
        pose = {
            name: own.to_si()[1](read[source][0]) for source, (name, own) in self._joints.items()
        }
        return pose, min((at for _, at in read.values()), default=time.monotonic())

    def close(self) -> None:
        self._stack.close()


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
