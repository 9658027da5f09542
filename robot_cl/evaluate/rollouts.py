"""Runs episodes: simulated ones in batches on every core, live ones one after another."""

import contextlib
import functools
import hashlib
import itertools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from robot_cl.control import ControlLoop, MatchedPolicy, SimulatedSource, ThreadedSource
from robot_cl.control.approach import go_home
from robot_cl.control.physical import check_not_stopped, clock_of, is_simulated
from robot_cl.core import (
    ChunkSource,
    Clock,
    Decision,
    Hold,
    Judge,
    Policy,
    Restorable,
    Robot,
    Scheduling,
    SimClock,
    Spec,
    Step,
    Task,
    Teacher,
    WallClock,
)
from robot_cl.evaluate.operator import Operator
from robot_cl.evaluate.parallel import run_jobs
from robot_cl.evaluate.trail import Trail
from robot_cl.progress import progress_bar

BATCH = 25
"""Simulated episodes per job. Fixed, so that results do not depend on the number of workers."""

_MAX_BATCH_PIXELS = 1 << 22


def start_seed(*purpose: str | int) -> int:
    """Returns a seed that no other purpose shares: training, the gate and eval never overlap."""
    digest = hashlib.sha256(repr(purpose).encode()).digest()
    return int.from_bytes(digest[:6], "big")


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


@dataclass(frozen=True)
class Outcome:
    success: bool | None
    """None where nothing can judge the task."""
    steps: int
    holds: Counter[Hold]
    episode_id: str | None = None
    trail: Trail | None = None
    """If a scheduler got its chunks."""


class Recording(Protocol):
    """Where an episode's steps go, as to an `EpisodeWriter`."""

    id: str

    def append(self, step: Step) -> None: ...

    def add_decisions(self, decisions: Sequence[Decision]) -> None: ...

    def finish(self, success: bool | None, interrupted: bool = False) -> None: ...

    def wait(self) -> None: ...


@dataclass(frozen=True)
class Rig:
    """Makers of everything that an episode needs, so that each process can build its own."""

    robot: Callable[[Clock], Robot]
    policy: Callable[[], Policy] | None = None
    teacher: Callable[[], Teacher] | None = None
    recording: Callable[[Robot, Attempt], Recording] | None = None
    live: bool = False
    """Whether to run in real time, as anything but a simulator must."""
    inference_s: float = 0.0
    """The simulated time that each answer of the policy takes."""
    operator: Callable[[Robot], Operator | None] = lambda robot: None
    label: Callable[[str, bool], object] | None = None
    """Takes the operator's verdict on a saved episode."""
    source: Callable[[Spec, Clock], ChunkSource] | None = None
    """In real time, in place of the policy."""


def roll_out(
    work: Sequence[tuple[Rig, Sequence[Attempt]]], description: str, workers: int | None = None
) -> list[list[Outcome]]:
    """Runs each rig's attempts, and returns their outcomes in the same shape."""
    with progress_bar(description, sum(len(attempts) for _, attempts in work), "episodes") as bar:
        return roll_out_quietly(work, workers, bar.update)


def roll_out_quietly(
    work: Sequence[tuple[Rig, Sequence[Attempt]]],
    workers: int | None,
    on_progress: Callable[[int], object],
) -> list[list[Outcome]]:
    if any(rig.live for rig, _ in work):
        return [_run_live(rig, attempts, on_progress) for rig, attempts in work]
    jobs = [
        functools.partial(run_simulated, rig, batch)
        for rig, attempts in work
        for batch in itertools.batched(attempts, BATCH)
    ]
    batches = run_jobs(jobs, workers, lambda outcomes: on_progress(len(outcomes)))
    outcomes = itertools.chain.from_iterable(batches)
    return [list(itertools.islice(outcomes, len(attempts))) for _, attempts in work]


def run_simulated(rig: Rig, attempts: Sequence[Attempt]) -> list[Outcome]:
    """Runs episodes in step with each other, so that the policy answers them as one batch."""
    with contextlib.ExitStack() as stack:
        spec = closing(stack, rig.robot(SimClock())).spec
        policy = MatchedPolicy(rig.policy(), spec) if rig.policy else None
        pixels = sum(camera.height * camera.width for camera in spec.cameras)
        # A teacher gains nothing from a batch, and singly its episodes save while the next runs.
        together = max(1, _MAX_BATCH_PIXELS // max(pixels, 1)) if policy else 1
        outcomes = []
        for batch in itertools.batched(attempts, together):
            clock = SimClock()
            source = SimulatedSource(policy, clock, rig.inference_s) if policy else None
            runs = []
            for index, attempt in enumerate(batch):
                robot = closing(stack, rig.robot(clock))
                teacher = closing(stack, rig.teacher()) if rig.teacher else None
                runs.append(Run(stack, rig, attempt, robot, clock, source, teacher, str(index)))
            outcomes += _drive(runs)
        return outcomes


def _run_live(
    rig: Rig, attempts: Sequence[Attempt], on_progress: Callable[[int], object]
) -> list[Outcome]:
    with contextlib.ExitStack() as stack:
        makers = dict.fromkeys(attempt.policy or rig.policy for attempt in attempts)
        policies = {make: make() for make in makers if make is not None}
        robot = closing(stack, rig.robot(wall := WallClock()))
        clock = clock_of(robot, wall)
        teacher = closing(stack, rig.teacher()) if rig.teacher else None
        sources: dict[object, ChunkSource] = {
            make: closing(stack, ThreadedSource(MatchedPolicy(policy, robot.spec)))
            for make, policy in policies.items()
        }
        if rig.source is not None:
            sources[None] = closing(stack, rig.source(robot.spec, clock))
        operator = None if is_simulated(robot) else rig.operator(robot)
        outcomes = []
        for attempt in attempts:
            check_not_stopped(robot)
            if (source := sources.get(attempt.policy or rig.policy)) is not None:
                go_home(robot, clock)
            if served := getattr(source, "version", None):
                attempt = replace(attempt, origin={"version": served, **attempt.origin})
            if operator is not None:
                operator.prepare(attempt.task, attempt.note)
            # Each is saved before the next begins, so that a full disk costs one at most.
            with contextlib.ExitStack() as episode:
                run = Run(episode, rig, attempt, robot, clock, source, teacher, "robot")
                run.ends_early = operator.ends if operator else None
                [outcome] = _drive([run])
            if operator and outcome.success is None and (success := operator.judge()) is not None:
                outcome = replace(outcome, success=success)
                if rig.label and outcome.episode_id:
                    rig.label(outcome.episode_id, success)
            outcomes.append(outcome)
            on_progress(1)
        return outcomes


class Run:
    """An episode under way. When `stack` unwinds, it is stopped and its recording saved."""

    ends_early: Callable[[], bool] | None = None

    def __init__(
        self,
        stack: contextlib.ExitStack,
        rig: Rig,
        attempt: Attempt,
        robot: Robot,
        clock: Clock,
        source: ChunkSource | None,
        teacher: Teacher | None,
        robot_id: str,
    ) -> None:
        task = attempt.task
        # Made first, because it refuses an unsafe spec, and a reset may move the robot.
        self.loop = ControlLoop(
            robot, clock, task.instruction, source=source, teacher=teacher, robot_id=robot_id
        )
        robot.reset(task, attempt.seed)
        if attempt.start is not None:
            robot.arrange(**attempt.start)  # type: ignore[attr-defined]
        if teacher is not None:
            teacher.reset(robot, task, attempt.seed)
        self.outcome: Outcome | None = None
        self._robot, self._steps = robot, 0
        self._holds: Counter[Hold] = Counter()
        self._trail = Trail() if isinstance(source, Scheduling) else None
        self._max_steps = math.ceil(task.time_limit_s * robot.spec.rate_hz - 1e-6)
        self._judge = robot if task.simulated and isinstance(robot, Judge) else None
        self._recording = rig.recording(robot, attempt) if rig.recording else None
        self._simulator = robot if self._recording and isinstance(robot, Restorable) else None
        stack.callback(self._save)

    def sense(self) -> None:
        self._snapshot = self._simulator.snapshot() if self._simulator else None
        self._observation = self.loop.sense()

    def act(self) -> None:
        step = self.loop.act(self._observation)
        self._steps += 1
        if step.hold:
            self._holds[step.hold] += 1
        if self._trail is not None:
            self._trail.add(step)
        if self._recording is not None:
            self._recording.append(replace(step, snapshot=self._snapshot))
        if step.hold == Hold.STOPPED:
            check_not_stopped(self._robot)

    def end_if_done(self) -> None:
        success = self._judge.succeeded() if self._judge else None
        if success or self._steps >= self._max_steps or (self.ends_early and self.ends_early()):
            self._end(success, interrupted=False)

    def _end(self, success: bool | None, interrupted: bool) -> None:
        episode_id = self._recording.id if self._recording else None
        self.outcome = Outcome(success, self._steps, self._holds, episode_id, self._trail)
        try:
            if (decisions := self.loop.stop()) and self._trail is not None:
                self._trail.decisions += decisions
                if self._recording is not None:
                    self._recording.add_decisions(decisions)
        finally:
            if self._recording is not None:
                self._recording.finish(success, interrupted)

    def _save(self) -> None:
        try:
            if self.outcome is None:
                self._end(None, interrupted=True)
        finally:
            if self._recording is not None:
                self._recording.wait()


def _drive(runs: Sequence[Run]) -> list[Outcome]:
    while active := [run for run in runs if run.outcome is None]:
        for run in active:
            run.sense()
        for run in active:
            run.act()
        active[0].loop.wait()
        for run in active:
            run.end_if_done()
    return [run.outcome for run in runs if run.outcome is not None]


def closing[T](stack: contextlib.ExitStack, part: T) -> T:
    """Parts that own a device or a thread have a `close`."""
    if close := getattr(part, "close", None):
        stack.callback(close)
    return part
