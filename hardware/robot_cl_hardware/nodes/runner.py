"""Runs the policy node's episodes, one at a time."""

from __future__ import annotations

import contextlib
import secrets
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from robot_cl.control import ControlLoop, MatchedPolicy, ThreadedSource
from robot_cl.control.approach import go_home
from robot_cl.control.physical import StoppedError, check_not_stopped, clock_of, provenance
from robot_cl.core import ChunkSource, Hold, InputError, Policy, Request, Task, Teacher, WallClock
from robot_cl.inference.pool import Load
from robot_cl.inference.settings import BackendsConfig
from robot_cl.inference.source import LiveSource
from robot_cl.rollout.episode import Attempt, Outcome, Recording, RolloutConfig, Run, closing
from robot_cl_hardware.nodes.running import log
from robot_cl_hardware.nodes.steps import Announcer
from robot_cl_hardware.ros.robot import RosRobot

if TYPE_CHECKING:
    from robot_cl.deployment import Deployment

Ending = Callable[[], bool | None]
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
        """Switches to a policy. It is warmed up, as a first answer can outlast its chunk."""
        matched, seen = MatchedPolicy(policy, self.robot.spec), self.robot.observe()
        matched.infer([Request(seen, "warm up", "robot", "warm up", seen.time)])
        self.version, self._policy = version, matched

    def use_backends(self, settings: BackendsConfig, load: Load) -> LiveSource:
        """Switches to back ends. Returns their source, for the caller to close."""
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
        """Returns once the episode is saved. It may be called off before it begins."""
        check_not_stopped(self.robot)
        if self._kind == "rollout":
            go_home(self.robot, self._clock, lambda: ending() is not None)
        if ending() is not None:
            return
        with contextlib.ExitStack() as stack:
            attempt = Attempt(task, secrets.randbits(48))
            if self._store is not None:
                attempt = stack.enter_context(self._store.attempt(self._kind, task, seed))
            source: ChunkSource | None = self._backends
            if self._policy is not None:
                source = closing(stack, ThreadedSource(self._policy))
            rollout = RolloutConfig(lambda clock: self.robot, recording=self._start_recording)
            run = Run(rollout, attempt, self.robot, self._clock, source, self._teacher)
            try:
                with contextlib.suppress(StoppedError):  # The node outlives a stop.
                    self._drive(run, ending)
            finally:
                run.close()
                assert run.outcome is not None
                self._note_saved(run.outcome)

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

    @property
    def _kind(self) -> str:
        return "rollout" if self._policy or self._backends else "demonstration"

    def _start_recording(self, robot: Any, attempt: Attempt) -> Recording:
        version = self._backends.version if self._backends else self.version
        origin = {"kind": self._kind, "version": version, "seed": attempt.seed, **self._origin}
        origin |= provenance(robot)
        writer = self._store.writer(robot.spec, attempt, origin) if self._store else None
        if writer is None and not self._announcer.is_heard:
            log.warning("Nothing is recording this episode.")
        log.info("Episode started: %s", attempt.task.instruction)
        self._announcer.begin(attempt.task, robot.spec, origin, writer)
        return self._announcer

    def _drive(self, run: Run, ending: Ending) -> None:
        while run.outcome is None:
            if (interrupted := ending()) is not None:
                run.end(None if interrupted else self.robot.succeeded(), interrupted=interrupted)
                return
            run.sense()
            self.hold = run.act().hold
            run.loop.wait()
            run.end_if_done()

    def _note_saved(self, outcome: Outcome) -> None:
        self._last = outcome.episode_id if outcome.episode_id and outcome.steps else None
        self.finished += 1
        log.info("Episode %s: %s.", self._last or "over", _summary(outcome))


def _summary(outcome: Outcome) -> str:
    verdict = {True: "success", False: "failure", None: "unjudged"}[outcome.success]
    words = ["interrupted" if outcome.interrupted else verdict, f"{outcome.steps} steps"]
    for why, count in outcome.holds.items():
        words.append(f"{count} held ({why.name.lower().replace('_', ' ')})")
    return ", ".join(words)
