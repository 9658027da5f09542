"""Runs episodes in real time, one after another."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from robot_cl.control import MatchedPolicy, ThreadedSource
from robot_cl.control.approach import go_home
from robot_cl.control.physical import check_not_stopped, clock_of, is_simulated
from robot_cl.core import Button, ChunkSource, Policy, Restorable, WallClock
from robot_cl.core.abilities import Versioned
from robot_cl.core.clock import TickClock
from robot_cl.rollout.episode import Attempt, Outcome, RolloutConfig, Run, closing, stage
from robot_cl.rollout.operator import Operator, check_may_start_alone


class Live:
    """Runs real-time episodes on a robot that stays connected until `close`.

    Args:
        policies: The policies of the coming attempts. They are loaded now, so that a damaged or
            unsuitable one is refused before anything moves.
    """

    def __init__(
        self, rollout: RolloutConfig, policies: Sequence[Callable[[], Policy] | None] = ()
    ) -> None:
        self._rollout = rollout
        self._loaded = functools.lru_cache(3)(lambda make: make())  # Trials use up to 3 versions.
        makers = dict.fromkeys([rollout.policy, *policies])
        loaded = [self._loaded(make) for make in makers if make]
        clock = TickClock() if rollout.simulator else WallClock()
        with contextlib.ExitStack() as stack:
            self._robot = closing(stack, rollout.robot(clock))
            self._clock = clock_of(self._robot, clock)
            for policy in loaded:
                MatchedPolicy(policy, self._robot.spec)
            self._teacher = closing(stack, rollout.teacher()) if rollout.teacher else None
            self._served = None
            if rollout.source is not None:
                # The source's threads need a clock that also advances between ticks.
                running = clock_of(self._robot, WallClock())
                self._served = closing(stack, rollout.source(self._robot.spec, running))
            operator = rollout.operator(self._robot, self._clock) if rollout.operator else None
            if operator is None and not rollout.unattended:
                check_may_start_alone(self._robot)
            self._stack = stack.pop_all()
        self._operator = operator or Operator(self._clock)
        self._ended_by_hand = False
        self.stopped = False
        """Whether the operator has ended the whole run."""

    def close(self) -> None:
        self._stack.close()

    def run(
        self, attempt: Attempt, updated: Callable[[Attempt], Attempt] = lambda attempt: attempt
    ) -> list[Outcome]:
        """Runs an attempt. Returns the outcome of every try, as the operator may redo it.

        Args:
            updated: Returns the attempt to run. It is called once the operator is ready.
        """
        outcomes = []
        while self._prepare(attempt):
            outcome, pressed = self._episode(updated(attempt))
            self._ended_by_hand = pressed is not None
            if outcome.steps:
                pressed = self._verdict(attempt, outcome, pressed)
                outcomes.append(self._labelled(outcome, pressed))
            if pressed != Button.REDO:
                self.stopped = pressed == Button.STOP
                return outcomes
        self.stopped = True
        return outcomes

    def _verdict(self, attempt: Attempt, outcome: Outcome, pressed: Button | None) -> Button | None:
        """Returns the button that counts, and asks the operator if nothing else can judge."""
        if attempt.task.simulated and (self._rollout.simulator or is_simulated(self._robot)):
            return None if pressed == Button.KEEP else pressed  # Only the simulator sees success.
        if outcome.success is not None or pressed in (Button.REDO, Button.STOP):
            return pressed
        if attempt.detector is not None and pressed is None:
            return None
        return self._operator.judge(pressed)

    def _prepare(self, attempt: Attempt) -> bool:
        robot, clock, operator = self._robot, self._clock, self._operator
        check_not_stopped(robot)
        if attempt.follows and not self._ended_by_hand:
            return not operator.cancelled()  # The operator is not asked within a sequence.
        operator.expect(attempt.task)
        if attempt.follows:  # The person who ended the last episode may be near the arm.
            return operator.prepare("The robot will return to its start, and go on.")
        if isinstance(robot, Restorable):
            stage(robot, clock, attempt)  # Shows the start state while the operator gets ready.
        elif attempt.lead_in is None and (attempt.policy or self._rollout.policy or self._served):
            go_home(robot, clock, operator.cancelled)
        return operator.prepare(attempt.note)

    def _episode(self, attempt: Attempt) -> tuple[Outcome, Button | None]:
        robot, operator, pressed = self._robot, self._operator, None
        # Each episode is saved before the next begins, so a full disk loses at most one.
        with contextlib.ExitStack() as stack:
            source: ChunkSource | None = self._served
            if make := attempt.policy or self._rollout.policy:
                policy = MatchedPolicy(self._loaded(make), robot.spec)
                source = closing(stack, ThreadedSource(policy))
            if source is not None and isinstance(source, Versioned) and source.version:
                attempt = replace(attempt, origin={"version": source.version, **attempt.origin})
            self._clock.sleep_until(self._clock.now())  # Brings a `TickClock` up to date.
            clock, teacher, cancelled = self._clock, self._teacher, operator.cancelled
            run = Run(self._rollout, attempt, robot, clock, source, teacher, cancelled=cancelled)
            closing(stack, run)
            if cancelled():
                pressed = Button.STOP
                run.end_if_done(pressed)
            while run.outcome is None:
                run.sense()
                pressed = operator.watch(run.act(), run.loop.next_tick)
                run.end_if_done(pressed)
        if run.outcome.steps and run.outcome.episode_id:
            operator.saved(run.outcome.episode_id)
        return run.outcome, pressed

    def _labelled(self, outcome: Outcome, pressed: Button | None) -> Outcome:
        labels = {"retired": True} if pressed == Button.REDO else {}
        if outcome.success is None and pressed in (Button.KEEP, Button.FAIL):
            outcome = replace(outcome, success=pressed == Button.KEEP)
            labels["success"] = pressed == Button.KEEP
        if labels and self._rollout.label and outcome.episode_id:
            self._rollout.label(outcome.episode_id, **labels)
        return outcome
