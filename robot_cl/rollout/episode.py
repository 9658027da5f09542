"""Runs one episode, for the verbs and the ROS node alike. It works on the light install too."""

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

from robot_cl.control import ControlLoop
from robot_cl.control.physical import check_not_stopped, is_simulated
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
from robot_cl.core.abilities import close, is_led
from robot_cl.rollout.inference_log import InferenceLog
from robot_cl.rollout.operator import Operator

LeadIn = Callable[[Robot, Clock, Callable[[], bool]], Floats | None]
"""Brings a robot that was just reset to a moment of another episode.

Its third argument says whether to give up. It returns the command that the robot then follows."""

MAX_WAITING_S = 600
"""An episode that has waited this long for its teacher, in total, ends as interrupted."""

_T = TypeVar("_T")


class SuccessDetector(Protocol):
    """Decides from observations whether the task is done. It may have `close()`."""

    def see(self, observation: Observation) -> None:
        """Takes each tick's observation. In real time, it must not block."""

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
    """In real time, this replaces the `RolloutConfig`'s policy."""
    note: str = ""
    """What the operator is asked to do first."""
    origin: Mapping[str, Any] = field(default_factory=dict)
    """Further fields of the stored episode's `Origin`."""
    lead_in: LeadIn | None = None
    detector: Callable[[Spec, Task], SuccessDetector] | None = None
    """Ends the episode in place of the simulator, whose verdict is then not recorded."""
    follows: bool = False
    """Whether the episode continues in the last episode's scene, without a manual reset."""
    linger_s: float = 0.0
    """How long the episode continues after the simulator has detected success."""


@dataclass(frozen=True)
class Outcome:
    """The result of one episode."""

    success: bool | None
    """None where nothing can judge the task."""
    steps: int
    holds: Counter[Hold]
    """The number of steps in which the robot held, by cause."""
    episode_id: str | None = None
    inference_log: InferenceLog | None = None
    """Present if the chunks came through a scheduler."""
    done: bool | None = None
    """The success detector's verdict, if there is one. `success` is then only for information."""
    score: float | None = None
    """The robot's own score, if it is `Scoring`."""
    interrupted: bool = False


class Recording(Protocol):
    """Receives an episode's steps, as an `EpisodeWriter` does."""

    id: str

    def append(self, step: Step) -> None: ...

    def add_decisions(self, decisions: Sequence[Decision]) -> None: ...

    def finish(self, success: bool | None, interrupted: bool = False) -> None: ...

    def wait(self) -> None: ...


@dataclass(frozen=True)
class RolloutConfig:
    """Factories for everything that an episode needs, so that each process can build its own."""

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
    """In real time, the chunks come from this in place of the policy."""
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
    """A running episode. Call `sense`, `act` and `end_if_done` in turn until `outcome` is set.

    Args:
        source: Where the policy's chunks come from, if there is a policy.
        cancelled: Returns True to give up the attempt's lead-in.
        robot_id: Identifies this robot among those that share a source.
    """

    def __init__(
        self,
        rollout: RolloutConfig,
        attempt: Attempt,
        robot: Robot,
        clock: Clock,
        source: ChunkSource | None,
        teacher: Teacher | None,
        *,
        cancelled: Callable[[], bool] = lambda: False,
        robot_id: str = "robot",
    ) -> None:
        task, rate_hz = attempt.task, robot.spec.rate_hz
        # Made first, because it refuses an unsafe spec, and a reset may move the robot.
        self.loop = ControlLoop(
            robot, clock, task.instruction, source=source, teacher=teacher, robot_id=robot_id
        )
        with contextlib.ExitStack() as stack:
            self._detector = attempt.detector and closing(stack, attempt.detector(robot.spec, task))
            command = stage(robot, clock, attempt, cancelled)
            if teacher is not None:
                teacher.reset(robot, task, attempt.seed)
            if command is not None:
                self.loop.resume(command)
            self._recording = rollout.recording(robot, attempt) if rollout.recording else None
            stack.pop_all()
        self.outcome: Outcome | None = None
        self._robot = robot
        self._steps = self._steps_at_goal = 0
        self._holds: Counter[Hold] = Counter()
        self._inference_log = InferenceLog() if isinstance(source, Scheduling) else None
        self._max_steps = math.ceil(task.time_limit_s * rate_hz - 1e-6)
        self._linger_steps = round(attempt.linger_s * rate_hz)
        # A simulator behind ROS topics knows the task's goal, even if this node does not.
        has_goal = task.simulated or is_simulated(robot)
        self._judge = robot if has_goal and isinstance(robot, Judge) else None
        self._is_teleoperated = source is None and is_led(teacher)
        self._episodic = robot if isinstance(robot, Episodic) else None
        self._simulator = robot if self._recording and isinstance(robot, Restorable) else None

    def sense(self) -> None:
        self._snapshot = self._simulator.snapshot() if self._simulator else None
        self._observation = self.loop.sense()

    def act(self) -> Step:
        """Commands the robot and records the step. Raises `StoppedError` if it is stopped."""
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
        """Ends the episode at its goal, at its time limit, or on the operator's button.

        Time spent waiting for a teacher does not count towards the limit.
        """
        success = self._judge.succeeded() if self._judge else None
        if success or self._steps_at_goal:
            success = True
            self._steps_at_goal += 1
        done = self._steps_at_goal > self._linger_steps
        if self._detector is not None:
            done = self._detector.done
        waited = self._holds[Hold.WAITING_FOR_TEACHER]
        late = self._steps - waited >= self._max_steps
        if self._episodic and not success:  # A success may still linger, or await its detector.
            late = late or self._episodic.episode_over()
        if pressed == Button.FAIL:
            self.end(False, overrule_detector=True)
        elif pressed == Button.KEEP:  # The operator keeps it, even if it did not reach its goal.
            self.end(success or None)
        elif done:
            self.end(success)
        elif pressed is None and late:
            # A person ends their own demonstration, so the limit has cut this one off. It is
            # imitated only if someone labels it a success.
            self.end(success, interrupted=self._is_teleoperated and success is None)
        elif pressed is not None or waited > MAX_WAITING_S * self._robot.spec.rate_hz:
            self.end(None, interrupted=True)

    def end(
        self, success: bool | None, *, interrupted: bool = False, overrule_detector: bool = False
    ) -> None:
        """Ends the episode now, holds the robot, and sets `outcome`."""
        done = None if self._detector is None or overrule_detector else self._detector.done
        self.outcome = Outcome(
            success,
            self._steps,
            self._holds,
            episode_id=self._recording.id if self._recording else None,
            inference_log=self._inference_log,
            done=done,
            score=float(self._robot.episode_score()) if isinstance(self._robot, Scoring) else None,
            interrupted=interrupted,
        )
        try:
            decisions = self.loop.stop()
            if decisions and self._inference_log is not None:
                self._inference_log.decisions += decisions
                if self._recording is not None:
                    self._recording.add_decisions(decisions)
        finally:
            if self._recording is not None:
                self._recording.finish(success if done is None else None, interrupted)

    def close(self) -> None:
        """Interrupts the episode if it is still under way, and waits until it is saved."""
        with contextlib.ExitStack() as stack:
            closing(stack, self._detector)
            if self._recording is not None:
                stack.callback(self._recording.wait)
            if self.outcome is None:
                self.end(None, interrupted=True)


def closing(stack: contextlib.ExitStack, resource: _T) -> _T:
    """Returns `resource`. If it has a `close`, the stack calls that when it unwinds."""
    stack.callback(close, resource)
    return resource
