"""Stores the episodes of a policy node that runs on a machine without a store."""

import contextlib
import json
import queue
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from robot_cl_hardware.nodes import running
from robot_cl_hardware.nodes.running import interrupted, log, setting

# isort: split
import rclpy
from std_msgs.msg import String

from robot_cl import config
from robot_cl.core import InputError, Observation, Task, check_name
from robot_cl_hardware.nodes.runner import open_deployment
from robot_cl_hardware.nodes.steps import DEPTH, STEPS, decisions_from, step_from
from robot_cl_hardware.ros.connection import spinning

_SILENT_S = 2.0

Event = tuple[dict[str, Any], Observation]


@dataclass(frozen=True)
class Parameters:
    robot: str = setting("ros", "The policy node's robot config.")
    workspace: str = setting("workspace", "Where to store the episodes.")


class Recorder:
    """Stores each announced step with the newest readings that had arrived here by then."""

    def __init__(self, node: Any, robot: Any, workspace: str) -> None:
        self._robot, self._store = robot, open_deployment(workspace)
        self._events = queue.SimpleQueue[Event]()
        self._last: str | None = None
        self._unread: Event | None = None
        node.create_subscription(String, STEPS, self._on_event, DEPTH)

    def work(self) -> None:
        log.info("Ready to record.")
        while not interrupted.is_set():
            fields, _ = self._unread or self._events.get()
            self._unread = None
            if fields["event"] in ("begin", "under way"):
                self._record(fields)
            elif fields["event"] == "label" and self._last is not None:
                self._store.label(self._last, fields["success"])

    def _on_event(self, message: Any) -> None:
        self._events.put((json.loads(message.data), self._robot.observe()))

    def _record(self, begun: dict[str, Any]) -> None:
        spec = self._robot.spec
        if (tuple(begun["actions"]), begun["rate_hz"]) != (spec.action_names, spec.rate_hz):
            raise InputError(
                "The policy node has other joints or another rate. Give both one config."
            )
        task = Task(check_name("task", begun["task"]), begun["instruction"])
        late = begun["event"] != "begin"
        if late:
            log.warning("An episode is under way. Its rest is stored, as interrupted.")
        with self._store.attempt(begun["origin"]["kind"], task, 0) as attempt:
            writer = self._store.writer(spec, attempt, begun["origin"])
            success, cut_short, self._last = None, True, None
            try:
                for fields, observation in self._episode():
                    if fields["event"] == "step":
                        writer.append(step_from(fields, observation))
                        self._last = writer.id
                    elif fields["event"] == "end":
                        writer.add_decisions(decisions_from(fields))
                        success, cut_short = fields["success"], fields["interrupted"] or late
            finally:
                writer.finish(success, cut_short)
                writer.wait()
        log.info("Saved %s.", self._last or "nothing, as the episode had no steps")

    def _episode(self) -> Iterator[Event]:
        """Yields events until the episode ends, or its policy node has died."""
        with contextlib.suppress(queue.Empty):
            while (event := self._events.get(timeout=_SILENT_S))[0]["event"] != "begin":
                yield event
                if event[0]["event"] == "end":
                    return
            self._unread = event


def main() -> None:
    node = rclpy.create_node("recorder")
    given, overrides = running.read_parameters(node, Parameters)
    robot_config = config.compose(overrides, robot=given.robot)["robot"]
    with contextlib.closing(running.connect(robot_config, dry_run=True)) as robot:
        recorder = Recorder(node, robot, given.workspace)
        with spinning(node):
            recorder.work()


if __name__ == "__main__":
    sys.exit(running.run("recorder", main))
