"""Publishes the policy node's episodes, so that other machines can record them."""

import json
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from std_msgs.msg import String

from robot_cl.core import Actor, Decision, Hold, Observation, Spec, Step, Task
from robot_cl.rollout.episode import Recording

STEPS, EPISODE = "policy/steps", "policy/episode"
DEPTH = 500

_WORDS = {True: "success", False: "failure", None: "stop"}
_ACTIONS = ("proposed", "executed", "target")
_REMIND_S = 0.5
"""How often an episode is announced again, for a recorder that starts or is discovered late."""


class Announcer:
    """A `Recording` that publishes each episode, and passes it on to the episode's writer, if any.

    `STEPS` has JSON for our recorder, and `EPISODE` has the markers by which `import` cuts a bag.
    """

    def __init__(self, node: Any) -> None:
        self._steps = node.create_publisher(String, STEPS, DEPTH)
        self._episode = node.create_publisher(String, EPISODE, 10)
        self._about: dict[str, Any] = {}
        self._announced = 0.0

    @property
    def is_heard(self) -> bool:
        return bool(self._steps.get_subscription_count() + self._episode.get_subscription_count())

    def begin(
        self, task: Task, spec: Spec, origin: Mapping[str, Any], writer: Recording | None
    ) -> None:
        self._writer, self.id = writer, writer.id if writer else ""
        self._last_decisions: Sequence[Decision] = ()
        names = {"task": task.name, "instruction": task.instruction}
        driver = {"kind": origin["kind"], "led": origin.get("led", False)}
        self._episode.publish(String(data=json.dumps(names | driver, ensure_ascii=False)))
        robot = {"actions": spec.action_names, "rate_hz": spec.rate_hz}
        self._about = names | {"origin": origin} | robot
        self._announce("begin")

    def append(self, step: Step) -> None:
        if self._writer:
            self._writer.append(step)
        if self._steps.get_subscription_count():
            if time.monotonic() - self._announced > _REMIND_S:
                self._announce("under way")
            actions = {key: getattr(step, key) for key in _ACTIONS}
            rows = {key: None if row is None else row.tolist() for key, row in actions.items()}
            self._send("step", actor=step.actor, hold=step.hold, decisions=step.decisions, **rows)

    def add_decisions(self, decisions: Sequence[Decision]) -> None:
        self._last_decisions = decisions

    def finish(self, success: bool | None, interrupted: bool = False) -> None:
        decisions = self._last_decisions
        self._episode.publish(String(data="interrupted" if interrupted else _WORDS[success]))
        self._send("end", success=success, interrupted=interrupted, decisions=decisions)
        if self._writer:
            self._writer.add_decisions(decisions)
            self._writer.finish(success, interrupted)

    def wait(self) -> None:
        if self._writer:
            self._writer.wait()

    def label(self, success: bool) -> None:
        self._episode.publish(String(data=_WORDS[success]))
        self._send("label", success=success)

    def _announce(self, event: str) -> None:
        self._announced = time.monotonic()
        self._send(event, **self._about)

    def _send(self, event: str, **fields: Any) -> None:
        self._steps.publish(String(data=json.dumps({"event": event, **fields})))


def step_from(fields: Mapping[str, Any], observation: Observation) -> Step:
    actions = [None if fields[key] is None else np.array(fields[key], float) for key in _ACTIONS]
    proposed, executed, target = actions
    actor, hold = Actor(fields["actor"]), Hold(fields["hold"])
    return Step(observation, actor, proposed, executed, target, hold, None, decisions_from(fields))


def decisions_from(fields: Mapping[str, Any]) -> list[Decision]:
    return [Decision(*row) for row in fields.get("decisions", ())]
