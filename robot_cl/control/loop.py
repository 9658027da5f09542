"""The control loop that drives every robot."""

import collections
import math
import statistics
import uuid
from collections.abc import Sequence
from dataclasses import replace

from robot_cl.control.buffer import EPSILON_S, ChunkBuffer
from robot_cl.control.safety import Safety
from robot_cl.core import (
    JOINTS,
    Actor,
    ChunkSource,
    Clock,
    Decision,
    Floats,
    Guidance,
    Hold,
    InputError,
    Observation,
    Physical,
    Request,
    Robot,
    Scheduling,
    Spec,
    Step,
    Teacher,
)
from robot_cl.core.abilities import NotesCommands

_PAST_S = 0.5
_RECENT = 3
"""How many answers' delays are remembered. With few, a slow first one is soon forgotten."""
_PREFETCH = 1.5
"""A chunk is asked for once the plan has only this many recent delays left."""


class ControlLoop:
    """One episode on one robot: observe, ask, choose between teacher and policy, check, act.

    A tick is `act(sense())`. It comes in halves so that many loops can sense first and have their
    requests answered in one batch. Neither half waits; `wait` sleeps until the next tick.

    Args:
        source: Where the policy's chunks come from, if there is a policy.
        teacher: Takes precedence over the policy in any tick where it gives an action. If it
            has `note_command`, that is called with every command that the robot is sent.
        retry_s: How long an unanswered request is left before another is sent.
        max_sensor_age_s: The robot holds while any reading is older than this. A `Physical`
            one has its own limit.
    """

    def __init__(
        self,
        robot: Robot,
        clock: Clock,
        instruction: str,
        *,
        source: ChunkSource | None = None,
        teacher: Teacher | None = None,
        robot_id: str = "robot",
        retry_s: float = 1.0,
        max_sensor_age_s: float = 0.5,
    ) -> None:
        self._robot = robot
        self._clock = clock
        self._instruction = instruction
        self._source = source
        self._teacher = teacher
        self._noting = teacher if isinstance(teacher, NotesCommands) else None
        self._teacher_has_control = False
        self._robot_id = robot_id
        self._episode_id = uuid.uuid4().hex
        self._scheduling = source if isinstance(source, Scheduling) else None
        self._retry_s = 0.0 if self._scheduling else retry_s
        self._delays = collections.deque[float](maxlen=_RECENT)
        self._physical = robot if isinstance(robot, Physical) else None
        if self._physical is None:
            self._safety = Safety(robot.spec, max_sensor_age_s)
        else:
            precautions = self._physical.precautions
            self._safety = Safety(robot.spec, precautions.timeout_s, precautions.ramp)
        self._period = 1 / robot.spec.rate_hz
        self._buffer = ChunkBuffer(self._period)
        self._asked_at = -math.inf
        self._past = collections.deque[Observation](maxlen=math.ceil(_PAST_S * robot.spec.rate_hz))
        self._start = self._tick_time = math.inf

    def resume(self, command: Floats) -> None:
        """Continues from the last command of another loop, which may be holding a grip."""
        self._safety.resume(command)
        if self._noting is not None:
            self._noting.note_command(command)

    def sense(self) -> Observation:
        """Observes, and asks for a chunk if one is due."""
        now = self._tick_time = self._clock.now()
        observation = self._robot.observe()
        if now < self._start:
            self._start = now
            _check_against_spec(observation, self._robot.spec, now)
        if self._source is None:
            return observation
        if self._scheduling:  # So that an answer can be followed by a request in the same tick.
            self._poll(now)
        lead_s = _PREFETCH * max(self._delays, default=0.0)
        # A plan that is not being followed is soon wrong, and control may come back at any tick.
        wanted = self._teacher_has_control or self._buffer.wants_chunk(now, lead_s)
        if not self._safety.trusts(observation, now):  # It is also left out of the history.
            return observation
        if wanted and now - self._asked_at >= self._retry_s:
            self._asked_at = now
            self._source.submit(
                Request(
                    observation,
                    self._instruction,
                    self._robot_id,
                    self._episode_id,
                    deadline=self._buffer.deadline(now),
                    pending=None if self._teacher_has_control else self._buffer.pending(now),
                    past=tuple(self._past),
                    delay_s=statistics.median_low(self._delays or [0.0]),
                )
            )
        self._past.append(observation)
        return observation

    def act(self, observation: Observation) -> Step:
        """Commands the robot, or holds it when there is nothing fresh and safe to send."""
        now = self._clock.now()
        self._poll(now)
        proposal = self._buffer.proposal(now)
        guidance = self._teacher.guide(observation, proposal) if self._teacher else None
        step = self._act(observation, None if proposal is None else proposal.action, guidance, now)
        self._teacher_has_control = (
            step.actor == Actor.TEACHER or step.hold == Hold.WAITING_FOR_TEACHER
        )
        if guidance is not None and guidance.review is not None:
            step = replace(step, review=guidance.review)
        return replace(step, decisions=made) if (made := self._decisions()) else step

    def _act(
        self,
        observation: Observation,
        proposed: Floats | None,
        guidance: Guidance | None,
        now: float,
    ) -> Step:
        if self._physical is not None and self._physical.stop_reason is not None:
            return self._hold(Hold.STOPPED, observation, proposed, target=None)
        if not self._safety.trusts(observation, now):
            return self._hold(Hold.STALE_OR_BROKEN_SENSOR, observation, proposed, target=None)
        if guidance is not None and guidance.actor == Actor.HOLD:
            return self._hold(Hold.WAITING_FOR_TEACHER, observation, proposed, target=None)

        actor, action, target = Actor.POLICY, proposed, None
        if guidance is not None and guidance.action is not None:
            actor, action = guidance.actor, guidance.action
        if guidance is not None and guidance.target is not None:
            target = self._safety.bound(guidance.target)
        if action is None:
            return self._hold(Hold.NO_FRESH_ACTION, observation, proposed, target)
        if (bounded := self._safety.bound(action)) is None:
            return self._hold(Hold.NON_FINITE_ACTION, observation, proposed, target)
        if self._physical is not None and self._physical.precautions.dry_run:
            return self._hold(Hold.DRY_RUN, observation, proposed, target=None)
        executed = self._safety.limit(bounded, observation, now, straight=actor == Actor.POLICY)
        self._robot.act(executed)
        if self._noting is not None:
            self._noting.note_command(executed)
        return Step(observation, actor, proposed, executed, target)

    @property
    def next_tick(self) -> float:
        """The time of the next tick. Ticks lost to an overrun are skipped, not made up."""
        # Counted from the start, so that neither rounding nor late wake-ups accumulate.
        ticks = math.floor((self._tick_time + EPSILON_S - self._start) / self._period) + 1
        ticks = max(ticks, math.floor((self._clock.now() - self._start) / self._period))
        return self._start + ticks * self._period

    def wait(self) -> None:
        self._clock.sleep_until(self.next_tick)

    def stop(self) -> Sequence[Decision]:
        """Holds the robot and withdraws any open request. Returns the last decisions."""
        self._robot.hold()
        made = self._decisions()
        if self._source is not None:
            self._source.cancel(self._robot_id)
        return made

    def _decisions(self) -> Sequence[Decision]:
        return self._scheduling.decisions(self._robot_id) if self._scheduling else ()

    def _hold(
        self, why: Hold, observation: Observation, proposed: Floats | None, target: Floats | None
    ) -> Step:
        self._robot.hold()
        return Step(observation, Actor.HOLD, proposed, None, target, why)

    def _poll(self, now: float) -> None:
        if self._source is not None and (chunk := self._source.poll(self._robot_id)) is not None:
            self._buffer.add(chunk, now)
            self._asked_at = -math.inf
            self._delays.append(now - chunk.start if now - chunk.start > EPSILON_S else 0.0)


def _check_against_spec(observation: Observation, spec: Spec, now: float) -> None:
    """Catches a miswired robot at its first observation, before it moves."""
    shapes = {JOINTS: (len(spec.joints),)} | {c.name: (c.height, c.width, 3) for c in spec.cameras}
    readings = {JOINTS: observation.joints, **observation.images}
    for name, shape in shapes.items():
        given = getattr(readings.get(name), "shape", None)
        if given != shape:
            raise InputError(f"The robot's spec gives {name} the shape {shape}, but it is {given}.")
        if observation.capture_times.get(name, math.inf) > now + 60:
            raise InputError(
                f"The robot's capture time for {name} is missing or in the future. Take it from "
                "the clock that the robot is given."
            )
