"""Runs the policy node's episodes, one at a time."""

from __future__ import annotations

import contextlib
import math
import secrets
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from robot_cl.control import ControlLoop, MatchedPolicy, ThreadedSource
from robot_cl.control.approach import go_home
from robot_cl.control.physical import check_not_stopped, clock_of, provenance
from robot_cl.core import ChunkSource, Hold, InputError, Policy, Request, Task, Teacher, WallClock
from robot_cl.inference.pool import Load
from robot_cl.inference.settings import Settings
from robot_cl.inference.source import LiveSource
from robot_cl_hardware.nodes.running import log
from robot_cl_hardware.nodes.steps import Announcer
from robot_cl_hardware.ros.robot import RosRobot

if TYPE_CHECKING:
    from robot_cl.deployment import Deployment

Ending = Callable[[], "bool | None"]
"""Returns None to go on, or else whether the episode counts as interrupted."""


def open_deployment(workspace: str) -> Deployment:
    if sys.version_info < (3, 12):
        raise InputError(
            "Versions and the store need Python 3.12. Here, give record:=false, and one of "
            "backends:=, python:= that of a full install, and policy:= a policy of your own."
        )
    from robot_cl.deployment import Deployment

    return Deployment(workspace)


class Runner:
    """Drives the robot with a policy, once it is given one, or else with the teacher.

    Args:
        store: Where episodes go, if anywhere.
        origin: What each episode says of the robot and the teacher.
    """

    def __init__(
        self,
        robot: RosRobot,
        teacher: Teacher | None,
        store: Deployment | None,
        announcer: Announcer,
        origin: Mapping[str, Any],
    ) -> None:
        self.robot, self._teacher, self._store = robot, teacher, store
        self._announcer, self._origin = announcer, origin
        self._clock = clock_of(robot, WallClock())
        self._policy: Policy | None = None
        self._backends: LiveSource | None = None
        self.version: str | None = None
        self.hold = Hold.NONE
        self.finished = 0
        self._last: str | None = None

    def use(self, version: str | None, policy: Policy) -> None:
        """Also warms the policy up, as a first answer can take longer than its chunk lasts."""
        matched, seen = MatchedPolicy(policy, self.robot.spec), self.robot.observe()
        matched.infer([Request(seen, "warm up", "robot", "warm up", seen.time)])
        self.version, self._policy = version, matched

    def use_backends(self, settings: Settings, load: Load) -> LiveSource:
        """Returns the source, for the caller to close."""
        self._backends = LiveSource(settings, load, self.robot.spec, self._clock)
        return self._backends

    @property
    def warnings(self) -> list[str]:
        starved = self._backends is not None and self.hold == Hold.NO_FRESH_ACTION
        problem = self._backends.problem if self._backends and starved else None
        return [f"No chunk: {problem}"] if problem else []

    def follow_teacher(self, task: Task, going_on: Callable[[], bool]) -> None:
        """Lets a leader move the arm between episodes, unrecorded."""
        assert self._teacher is not None
        loop = ControlLoop(self.robot, self._clock, task.instruction, teacher=self._teacher)
        self._teacher.reset(self.robot, task, 0)
        while going_on():
            self.hold = loop.act(loop.sense()).hold
            loop.wait()

    def run_episode(self, task: Task, seed: int, ending: Ending) -> None:
        robot, kind = self.robot, "rollout" if self._policy or self._backends else "demonstration"
        check_not_stopped(robot)
        if kind == "rollout":
            go_home(robot, self._clock, lambda: ending() is not None)
        if ending() is not None:
            return
        with contextlib.ExitStack() as stack:
            attempt = self._store and stack.enter_context(self._store.attempt(kind, task, seed))
            seed = attempt.seed if attempt else secrets.randbits(48)
            source: ChunkSource | None = self._backends
            if self._policy is not None:
                source = stack.enter_context(contextlib.closing(ThreadedSource(self._policy)))
            loop = ControlLoop(
                robot, self._clock, task.instruction, source=source, teacher=self._teacher
            )
            robot.reset(task, seed)
            if self._teacher is not None:
                self._teacher.reset(robot, task, seed)
            version = self._backends.version if self._backends else self.version
            origin = {"kind": kind, "version": version, "seed": seed, **self._origin}
            origin |= provenance(robot)
            writer = self._store and attempt and self._store.writer(robot.spec, attempt, origin)
            if not writer and not self._announcer.is_heard:
                log.warning("Nothing is recording this episode.")
            log.info("Episode started: %s", task.instruction)
            self._announcer.begin(task, robot.spec, origin)
            success, interrupted, holds = None, True, Counter[Hold]()
            try:
                success, interrupted = self._tick(loop, task, ending, writer, holds)
            finally:
                decisions = loop.stop()
                self._announcer.end(success, interrupted, decisions)
                if writer:
                    writer.add_decisions(decisions)
                    writer.finish(success, interrupted)
                    writer.wait()
                self._last = writer.id if writer and holds else None
                self.finished += 1
                log.info(
                    "Episode %s: %s.", self._last or "over", _summary(success, interrupted, holds)
                )

    def label(self, success: bool) -> str:
        if not self.finished:
            raise InputError("No episode has ended yet.")
        self._announcer.label(success)
        if self._store is None and not self._announcer.is_heard:
            raise InputError("Nothing is recording, so nothing keeps the label.")
        if self._store is not None and self._last is not None:
            self._store.label(self._last, success)
        return (
            f"Labelled {self._last or 'the last episode'} a {'success' if success else 'failure'}."
        )

    def _tick(
        self, loop: ControlLoop, task: Task, ending: Ending, writer: Any, holds: Counter[Hold]
    ) -> tuple[bool | None, bool]:
        """Returns the success, and whether it was interrupted."""
        for _ in range(math.ceil(task.time_limit_s * self.robot.spec.rate_hz - 1e-6)):
            if (interrupted := ending()) is not None:
                return (None if interrupted else self.robot.succeeded()), interrupted
            step = loop.act(loop.sense())
            self.hold = step.hold
            holds[step.hold] += 1
            if writer:
                writer.append(step)
            self._announcer.step(step)
            if step.hold == Hold.STOPPED:
                return None, True
            loop.wait()
            if self.robot.succeeded():
                return True, False
        return self.robot.succeeded(), False


def _summary(success: bool | None, interrupted: bool, holds: Counter[Hold]) -> str:
    verdict = {True: "success", False: "failure", None: "unjudged"}[success]
    held = [f"{n} held ({why.name.lower().replace('_', ' ')})" for why, n in holds.items() if why]
    return ", ".join(["interrupted" if interrupted else verdict, f"{holds.total()} steps", *held])
