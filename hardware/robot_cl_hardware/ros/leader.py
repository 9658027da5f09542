"""A leader arm that publishes its joints, as a teacher."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping
from typing import Any

from robot_cl_hardware.ros.connection import connection, resolved

# isort: split
from robot_cl.core import Precautions, WallClock, check_range
from robot_cl_hardware.leader import Leader
from robot_cl_hardware.ros.feeds import Feed, JointFeed, Listening, require
from robot_cl_hardware.settings import joint_settings


class RosLeader(Leader):
    """Takes `joints` as `RosRobot` does, for other names, signs, offsets and units."""

    def __init__(
        self,
        *,
        topic: str = "leader/joint_states",
        joints: Mapping[str, Any] | None = None,
        qos: str = "auto",
        connect_s: float = 5.0,
    ) -> None:
        check_range("teacher.connect_s", connect_s, 0.1, 600)
        with contextlib.ExitStack() as stack:
            node = stack.enter_context(connection())
            listening = Listening(node, WallClock(), Precautions().timeout_s, qos, stamps=False)
            self._feed = _AnyJoints(listening, resolved(node, "", topic))
            require([self._feed.problem], connect_s)
            self._joints = joint_settings("teacher.joints", joints, list(self._feed.positions))
            self._stack = stack.pop_all()

    def pose(self) -> tuple[Mapping[str, float], float]:
        read = {source: self._feed.positions[source] for source in self._joints}
        pose = {
            name: own.from_unit(own.unit or "rad")[1](read[source][0])
            for source, (name, own) in self._joints.items()
        }
        return pose, min((at for _, at in read.values()), default=time.monotonic())

    def close(self) -> None:
        self._stack.close()


class _AnyJoints(Feed):
    types = JointFeed.types

    def __init__(self, listening: Listening, topic: str) -> None:
        super().__init__(listening, topic)
        self.positions: dict[str, tuple[float, float]] = {}

    def _take(self, message: Any, time: float) -> None:
        if not message.name or len(message.name) != len(message.position):
            raise ValueError("it needs one position for each name")
        named = zip(message.name, message.position, strict=True)
        self.positions = self.positions | {name: (at, time) for name, at in named}
