"""Tells other machines what the policy node does, so that they can record it."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from std_msgs.msg import String

from robot_cl.core import Actor, Decision, Hold, Observation, Spec, Step, Task

STEPS, EPISODE = "policy/steps", "policy/episode"
DEPTH = 500

_WORDS = {True: "success", False: "failure", None: "stop"}
_ACTIONS = ("proposed", "executed", "target")
_REMIND_S = 0.5
"""How often an episode is announced again, for a recorder that starts or is discovered late."""


class Announcer:
    """`STEPS` has JSON for our recorder, and `EPISODE` what `import` cuts and labels a bag by."""

    def __init__(self, node: Any) -> None:
        self._steps = node.create_publisher(String, STEPS, DEPTH)
        self._episode = node.create_publisher(String, EPISODE, 10)
        self._about: dict[str, Any] = {}
        self._announced = 0.0

    @property
    def is_heard(self) -> bool:
        return bool(self._steps.get_subscription_count() + self._episode.get_subscription_count())

    def begin(self, task: Task, spec: Spec, origin: Mapping[str, Any]) -> None:
        told = {"task": task.name, "instruction": task.instruction}
        driver = {"kind": origin["kind"], "led": origin.get("led", False)}
        self._episode.publish(String(data=json.dumps(told | driver, ensure_ascii=False)))
        self._about = told | {
            "origin": origin,
            "actions": spec.action_names,
            "rate_hz": spec.rate_hz,
        }
        self._announce("begin")

    def step(self, step: Step) -> None:
        if self._steps.get_subscription_count():
            if time.monotonic() - self._announced > _REMIND_S:
                self._announce("under way")
            actions = {key: getattr(step, key) for key in _ACTIONS}
            listed = {key: None if row is None else row.tolist() for key, row in actions.items()}
            self._say("step", actor=step.actor, hold=step.hold, decisions=step.decisions, **listed)

    def end(self, success: bool | None, interrupted: bool, decisions: Sequence[Decision]) -> None:
        self._episode.publish(String(data="interrupted" if interrupted else _WORDS[success]))
        self._say("end", success=success, interrupted=interrupted, decisions=decisions)

    def label(self, success: bool) -> None:
        self._episode.publish(String(data=_WORDS[success]))
        self._say("label", success=success)

    def _announce(self, event: str) -> None:
        self._announced = time.monotonic()
        self._say(event, **self._about)

    def _say(self, event: str, **fields: Any) -> None:
        self._steps.publish(String(data=json.dumps({"event": event, **fields})))


def step_from(fields: Mapping[str, Any], observation: Observation) -> Step:
    actions = [None if fields[key] is None else np.array(fields[key], float) for key in _ACTIONS]
    proposed, executed, target = actions
    actor, hold = Actor(fields["actor"]), Hold(fields["hold"])
    return Step(observation, actor, proposed, executed, target, hold, None, decisions_from(fields))


def decisions_from(fields: Mapping[str, Any]) -> list[Decision]:
    return [Decision(*row) for row in fields.get("decisions", ())]
