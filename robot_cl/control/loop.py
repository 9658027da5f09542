"""The control loop that drives every robot."""

import collections
import math
import uuid

from robot_cl.control.buffer import EPSILON_S, ChunkBuffer
from robot_cl.control.safety import Safety
from robot_cl.core import (
    JOINTS,
    Actor,
    ChunkSource,
    Clock,
    Floats,
    Hold,
    InputError,
    Observation,
    Physical,
    Proposal,
    Request,
    Robot,
    Spec,
    Step,
    Teacher,
)

_PAST_S = 0.5


class ControlLoop:
    """One episode on one robot: observe, ask, choose between teacher and policy, check, act.

    A tick is `act(sense())`. It comes in halves so that many loops can sense first and have their
    requests answered in one batch. Neither half waits; `wait` sleeps until the next tick.

    Args:
        source: Where the policy's chunks come from, if there is a policy.
        teacher: Takes precedence over the policy in any tick where it gives an action.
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
        self._robot_id = robot_id
        self._episode_id = uuid.uuid4().hex
        self._retry_s = retry_s
        self._physical = robot if isinstance(robot, Physical) else None
        if self._physical is None:
            self._safety = Safety(robot.spec, max_sensor_age_s)
        else:
            precautions = self._physical.precautions
            self._safety = Safety(robot.spec, precautions.timeout_s, precautions.ramp)
        self._buffer = ChunkBuffer()
        self._asked_at = -math.inf
        self._period = 1 / robot.spec.rate_hz
        self._past = collections.deque[Observation](maxlen=math.ceil(_PAST_S * robot.spec.rate_hz))
        self._start = self._tick_time = math.inf

    def sense(self) -> Observation:
        """Observes, and asks for a chunk if one is due."""
        now = self._tick_time = self._clock.now()
        observation = self._robot.observe()
        if now < self._start:
            self._start = now
            _check_against_spec(observation, self._robot.spec, now)
        if self._source is None:
            return observation
        due = now - self._asked_at >= self._retry_s and self._buffer.wants_chunk(now)
        if due and self._safety.trusts(observation, now):
            self._asked_at = now
            self._source.submit(
                Request(
                    observation,
                    self._instruction,
                    self._robot_id,
                    self._episode_id,
                    deadline=self._buffer.deadline(now),
                    pending=self._buffer.pending(now),
                    past=tuple(self._past),
                )
            )
        self._past.append(observation)
        return observation

    def act(self, observation: Observation) -> Step:
        """Commands the robot, or holds it when there is nothing fresh and safe to send."""
        now = self._clock.now()
        proposal = self._proposal(now)
        proposed = None if proposal is None else proposal.action
        guidance = self._teacher.guide(observation, proposal) if self._teacher else None
        if self._physical is not None and self._physical.stop_reason is not None:
            return self._hold(Hold.STOPPED, observation, proposed, target=None)
        if not self._safety.trusts(observation, now):
            return self._hold(Hold.STALE_OR_BROKEN_SENSOR, observation, proposed, target=None)

        actor, action, target = Actor.POLICY, proposed, None
        if guidance is not None and guidance.action is not None:
            actor, action = Actor.TEACHER, guidance.action
        if guidance is not None and guidance.target is not None:
            target = self._safety.bound(guidance.target)
        if action is None:
            return self._hold(Hold.NO_FRESH_ACTION, observation, proposed, target)
        if (bounded := self._safety.bound(action)) is None:
            return self._hold(Hold.NON_FINITE_ACTION, observation, proposed, target)
        if self._physical is not None and self._physical.precautions.dry_run:
            return self._hold(Hold.DRY_RUN, observation, proposed, target=None)
        executed = self._safety.limit(bounded, observation, now)
        self._robot.act(executed)
        return Step(observation, actor, proposed, executed, target)

    def wait(self) -> None:
        """Sleeps until the next tick. Ticks lost to an overrun are skipped, not made up."""
        # Counted from the start, so that neither rounding nor late wake-ups accumulate.
        ticks = math.floor((self._tick_time + EPSILON_S - self._start) / self._period) + 1
        ticks = max(ticks, math.floor((self._clock.now() - self._start) / self._period))
        self._clock.sleep_until(self._start + ticks * self._period)

    def stop(self) -> None:
        """Holds the robot and withdraws any open request."""
        self._robot.hold()
        if self._source is not None:
            self._source.cancel(self._robot_id)

    def _hold(
        self, why: Hold, observation: Observation, proposed: Floats | None, target: Floats | None
    ) -> Step:
        self._robot.hold()
        return Step(observation, Actor.HOLD, proposed, None, target, why)

    def _proposal(self, now: float) -> Proposal | None:
        if self._source is not None and (chunk := self._source.poll(self._robot_id)) is not None:
            self._buffer.add(chunk)
            self._asked_at = -math.inf
        return self._buffer.proposal(now)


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
