"""One episode: what it needs, and how it runs and ends."""

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from robot_cl.control import ControlLoop
from robot_cl.control.physical import check_not_stopped
from robot_cl.core import (
    Button,
    ChunkSource,
    Clock,
    Decision,
    Episodic,
    Floats,
    Hold,
    Judge,
    Observation,
    Policy,
    Restorable,
    Robot,
    Scheduling,
    Scoring,
    Spec,
    Step,
    Task,
    Teacher,
)
from robot_cl.rollout.inference_log import InferenceLog
from robot_cl.rollout.operator import Operator

LeadIn = Callable[[Robot, Clock, Callable[[], bool]], Floats | None]
"""Brings a robot that was just reset to a moment of another episode, unless the third says to stop.

It returns the command that the robot is then following."""

MAX_WAITING_S = 600
"""An episode that has waited this long for its teacher, all together, ends as interrupted."""


class SuccessDetector(Protocol):
    """Says from what the robot sees that its task is done. It may have `close()`."""

    def see(self, observation: Observation) -> None:
        """Is called in every tick, and in real time must not wait."""

    @property
    def done(self) -> bool: ...


@dataclass(frozen=True)
class Attempt:
    """One episode to run."""

    task: Task
    seed: int
    number: int = 0
    start: Mapping[str, Any] | None = None
    """In a simulator, the `objects` and `joints` to arrange after the reset."""
    policy: Callable[[], Policy] | None = None
    """In real time, in place of the rig's."""
    note: str = ""
    """What the operator is asked to do first."""
    origin: Mapping[str, Any] = field(default_factory=dict)
    """What its recording says of it, beyond the rig's."""
    lead_in: LeadIn | None = None
    detector: Callable[[Spec, Task], SuccessDetector] | None = None
    """Ends the episode in a simulator's place, whose verdict is then not recorded."""
    follows: bool = False
    """Whether it goes on in the scene that the last episode left, with nobody asked to reset it."""
    linger_s: float = 0.0
    """How long it goes on after a simulator has seen its goal."""


@dataclass(frozen=True)
class Outcome:
    success: bool | None
    """None where nothing can judge the task."""
    steps: int
    holds: Counter[Hold]
    episode_id: str | None = None
    inference_log: InferenceLog | None = None
    """If a scheduler got its chunks."""
    done: bool | None = None
    """What a referee said. `success` is then only for the record."""
    score: float | None = None
    """The robot's own, if it is `Scoring`."""


class Recording(Protocol):
    """Where an episode's steps go, as to an `EpisodeWriter`."""

    id: str

    def append(self, step: Step) -> None: ...

    def add_decisions(self, decisions: Sequence[Decision]) -> None: ...

    def finish(self, success: bool | None, interrupted: bool = False) -> None: ...

    def wait(self) -> None: ...


@dataclass(frozen=True)
class RolloutConfig:
    """Makers of everything that an episode needs, so that each process can build its own."""

    robot: Callable[[Clock], Robot]
    policy: Callable[[], Policy] | None = None
    teacher: Callable[[], Teacher] | None = None
    recording: Callable[[Robot, Attempt], Recording] | None = None
    live: bool = False
    """Whether to run in real time, as anything but a simulator must."""
    simulator: bool = False
    inference_s: float = 0.0
    """The simulated time that each answer of the policy takes."""
    operator: Callable[[Robot, Clock], Operator | None] | None = None
    label: Callable[..., object] | None = None
    """Takes a saved episode's id, and the labels that the operator gives it as keywords."""
    source: Callable[[Spec, Clock], ChunkSource] | None = None
    """In real time, in place of the policy."""
    unattended: bool = False
    """Whether a physical robot may start episodes with no operator."""


def stage(
    robot: Robot, clock: Clock, attempt: Attempt, cancelled: Callable[[], bool] = lambda: False
) -> Floats | None:
    """Brings the robot to the attempt's start, and returns any command that it is following."""
    if not attempt.follows or isinstance(robot, Restorable):
        robot.reset(attempt.task, attempt.seed)
    if attempt.start is not None:
        robot.arrange(**attempt.start)  # type: ignore[attr-defined]
    return attempt.lead_in(robot, clock, cancelled) if attempt.lead_in else None


class Run:
    """An episode under way. When `stack` unwinds, it is stopped and its recording saved."""

    def __init__(
        self,
        stack: contextlib.ExitStack,
        rollout: RolloutConfig,
        attempt: Attempt,
        robot: Robot,
        clock: Clock,
        source: ChunkSource | None,
        teacher: Teacher | None,
        cancelled: Callable[[], bool] = lambda: False,
        robot_id: str = "robot",
    ) -> None:
        task = attempt.task
        # Made first, because it refuses an unsafe spec, and a reset may move the robot.
        self.loop = ControlLoop(
            robot, clock, task.instruction, source=source, teacher=teacher, robot_id=robot_id
        )
        self._detector = attempt.detector and closing(stack, attempt.detector(robot.spec, task))
        command = stage(robot, clock, attempt, cancelled)
        if teacher is not None:
            teacher.reset(robot, task, attempt.seed)
        if command is not None:
            self.loop.resume(command)
        self.outcome: Outcome | None = None
        self._robot, self._steps = robot, 0
        self._holds: Counter[Hold] = Counter()
        self._inference_log = InferenceLog() if isinstance(source, Scheduling) else None
        self._max_steps = math.ceil(task.time_limit_s * robot.spec.rate_hz - 1e-6)
        self._steps_done, self._linger = 0, round(attempt.linger_s * robot.spec.rate_hz)
        self._judge = robot if task.simulated and isinstance(robot, Judge) else None
        self._episodic = robot if isinstance(robot, Episodic) else None
        self._recording = rollout.recording(robot, attempt) if rollout.recording else None
        self._simulator = robot if self._recording and isinstance(robot, Restorable) else None
        stack.callback(self._save)

    def sense(self) -> None:
        self._snapshot = self._simulator.snapshot() if self._simulator else None
        self._observation = self.loop.sense()

    def act(self) -> Step:
        step = self.loop.act(self._observation)
        self._steps += 1
        if self._detector is not None:
            self._detector.see(step.observation)
        if step.hold:
            self._holds[step.hold] += 1
        if self._inference_log is not None:
            self._inference_log.add(step)
        if self._recording is not None:
            self._recording.append(replace(step, snapshot=self._snapshot))
        if step.hold == Hold.STOPPED:
            check_not_stopped(self._robot)
        return step

    def end_if_done(self, pressed: Button | None = None) -> None:
        """Time spent waiting for a teacher does not count towards the task's limit."""
        success = self._judge.succeeded() if self._judge else None
        if success or self._steps_done:
            success, self._steps_done = True, self._steps_done + 1
        done = self._steps_done > self._linger if self._detector is None else self._detector.done
        waited = self._holds[Hold.WAITING_FOR_TEACHER]
        late = self._steps - waited >= self._max_steps
        if self._episodic and not success:  # A success may still linger, or await its referee.
            late = late or self._episodic.episode_over()
        if pressed == Button.FAIL:
            self._end(False, interrupted=False, pressed=True)
        elif pressed == Button.KEEP:  # Short of its goal, it is still wanted.
            self._end(success or None, interrupted=False)
        elif done or (pressed is None and late):
            self._end(success, interrupted=False)
        elif pressed is not None or waited > MAX_WAITING_S * self._robot.spec.rate_hz:
            self._end(None, interrupted=True)

    def _end(self, success: bool | None, interrupted: bool, pressed: bool = False) -> None:
        episode_id = self._recording.id if self._recording else None
        done = None if self._detector is None or pressed else self._detector.done
        score = float(self._robot.episode_score()) if isinstance(self._robot, Scoring) else None
        self.outcome = Outcome(
            success, self._steps, self._holds, episode_id, self._inference_log, done, score
        )
        try:
            if (decisions := self.loop.stop()) and self._inference_log is not None:
                self._inference_log.decisions += decisions
                if self._recording is not None:
                    self._recording.add_decisions(decisions)
        finally:
            if self._recording is not None:
                self._recording.finish(success if done is None else None, interrupted)

    def _save(self) -> None:
        try:
            if self.outcome is None:
                self._end(None, interrupted=True)
        finally:
            if self._recording is not None:
                self._recording.wait()


def closing[T](stack: contextlib.ExitStack, part: T) -> T:
    """Parts that own a device or a thread have a `close`."""
    if close := getattr(part, "close", None):
        stack.callback(close)
    return part
