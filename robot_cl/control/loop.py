"""The control loop that drives every robot."""

import math
import uuid

from robot_cl.control.buffer import EPSILON_S, ChunkBuffer
from robot_cl.control.safety import Safety
from robot_cl.core import (
    Actor,
    ChunkSource,
    Clock,
    Floats,
    Observation,
    Request,
    Robot,
    Step,
    Teacher,
)


class ControlLoop:
    """One episode on one robot: observe, ask, choose between teacher and policy, check, act.

    A tick is `act(sense())`. It comes in halves so that many loops can sense first and have their
    requests answered in one batch. Neither half waits; `wait` sleeps until the next tick.

    Args:
        source: Where the policy's chunks come from, if there is a policy.
        teacher: Takes precedence over the policy in any tick where it gives an action.
        retry_s: How long an unanswered request is left before another is sent.
        max_sensor_age_s: The robot holds while any reading is older than this.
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
        self._safety = Safety(robot.spec, max_sensor_age_s)
        self._buffer = ChunkBuffer()
        self._asked_at = -math.inf
        self._period = 1 / robot.spec.rate_hz
        self._start = self._tick_time = math.inf

    def sense(self) -> Observation:
        """Observes, and asks for a chunk if one is due."""
        now = self._tick_time = self._clock.now()
        self._start = min(self._start, now)
        observation = self._robot.observe()
        if self._source is None:
            return observation
        if now - self._asked_at >= self._retry_s and self._buffer.wants_chunk(now):
            self._asked_at = now
            self._source.submit(
                Request(
                    observation,
                    self._instruction,
                    self._robot_id,
                    self._episode_id,
                    deadline=self._buffer.deadline(now),
                    pending=self._buffer.pending(now),
                )
            )
        return observation

    def act(self, observation: Observation) -> Step:
        """Commands the robot, or holds it when there is nothing fresh and safe to send."""
        now = self._clock.now()
        proposed = self._proposal(now)
        guidance = self._teacher.guide(observation, proposed) if self._teacher else None
        actor, action, target = Actor.POLICY, proposed, None
        if guidance is not None and guidance.action is not None:
            actor, action = Actor.TEACHER, guidance.action
        if guidance is not None and guidance.target is not None:
            target = self._safety.bound(guidance.target)

        executed = None if action is None else self._safety.filter(action, observation, now)
        if executed is None:
            actor = Actor.HOLD
            self._robot.hold()
        else:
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

    def _proposal(self, now: float) -> Floats | None:
        if self._source is not None and (chunk := self._source.poll(self._robot_id)) is not None:
            self._buffer.add(chunk)
            self._asked_at = -math.inf
        return self._buffer.action_at(now)
