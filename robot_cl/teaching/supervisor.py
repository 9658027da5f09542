"""Shares one robot between a policy and a teacher."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import numpy as np

from robot_cl.control.buffer import EPSILON_S, ChunkBuffer
from robot_cl.core import (
    Actor,
    Button,
    Chunk,
    Floats,
    Guidance,
    Observation,
    Press,
    Proposal,
    Query,
    Review,
    Robot,
    Task,
    Teacher,
)
from robot_cl.teaching.sag import Threshold
from robot_cl.teaching.surprise import Surprise, actions_at

_FADE_S = 0.3
_HOLD = Guidance(None, None, Actor.HOLD)


class InteractiveTeacher(Teacher, Protocol):
    """A teacher who also decides when to step in, and answers questions."""

    def attend(self, observation: Observation, proposal: Proposal | None, driving: bool) -> Actor:
        """Returns who is to act. It is called first in every tick."""

    def engage(self, observation: Observation, command: Floats | None) -> None:
        """Takes control, starting from the robot's last command if there was one."""

    def answer(self, observation: Observation, plan: Chunk, uncertainty: float) -> Press | None:
        """Returns `ACCEPT`, `REJECT` or `RELABEL`, or None to be asked again in the next tick."""


class Supervisor:
    """Runs the policy, asks the teacher about uncertain plans, and lets the teacher intervene.

    Args:
        every_s: The minimum time from a review or an intervention to the next review.

    Attributes:
        threshold: When to ask, or None for never. It may be changed between episodes.
        begins_driving: Whether the teacher has control when an episode starts.
        is_led: Whether the teacher is a person.
    """

    def __init__(
        self,
        teacher: InteractiveTeacher,
        every_s: float = 0.0,
        on_close: Callable[[], None] = lambda: None,
    ) -> None:
        self.close = on_close
        self.threshold: Threshold | None = None
        self.begins_driving = False
        self.is_led = False
        self._teacher, self._every_s = teacher, every_s

    def reset(self, robot: Robot, task: Task, seed: int) -> None:
        self._teacher.reset(robot, task, seed)
        self._spec, self._rng = robot.spec, np.random.default_rng([seed, 3])
        self._surprise = Surprise(robot.spec)
        self._driving, self._engaged = self.begins_driving, False
        self._command: Floats | None = None
        self._question: tuple[Chunk, Review, float] | None = None
        self._accepted: tuple[ChunkBuffer, float] | None = None
        self._fade: tuple[Floats, float] | None = None
        self._resuming = False
        self._next_review = -math.inf

    def note_command(self, command: Floats) -> None:
        self._command = command

    def guide(self, observation: Observation, proposal: Proposal | None) -> Guidance:
        actor, review = self._teacher.attend(observation, proposal, self._driving), None
        if actor == Actor.HOLD:
            self._question, self._accepted, self._engaged = None, None, False
            self._surprise.forget()
            return self._hold()
        if actor == Actor.POLICY and self._question is None and proposal is not None:
            review = self._review(proposal.chunk, observation.time)
        if self._question is not None:
            plan, asked, _ = self._question
            answer = Press(Button.REJECT) if actor == Actor.TEACHER else None
            answer = answer or self._teacher.answer(observation, plan, asked.uncertainty)
            if answer is None:
                return self._hold()
            review = self._answered(answer, observation.time)
            actor = Actor.POLICY if answer.button == Button.ACCEPT else Actor.TEACHER
        self._driving = actor == Actor.TEACHER
        drive = self._by_teacher if self._driving else self._by_policy
        return replace(drive(observation, proposal), review=review)

    def _hold(self) -> Guidance:
        self._resuming = True
        return _HOLD

    def _review(self, plan: Chunk, now: float) -> Review | None:
        """Returns the review of a new plan that is not asked about."""
        if self._accepted is not None and plan.start <= self._accepted[1] + EPSILON_S:
            return None  # The plan was made while the robot waited for the last answer.
        score = self._surprise.score(plan)
        if score is None or self.threshold is None or now + EPSILON_S < self._next_review:
            return None
        self._next_review = now + self._every_s
        query = self.threshold.query(score, self._rng)
        review = Review(score, self.threshold.uncertainty(score), query, 0)
        if query == Query.NONE:
            return review
        self._question = plan, review, now
        return None

    def _answered(self, answer: Press, now: float) -> Review:
        assert self._question is not None
        (plan, review, asked_at), self._question = self._question, None
        self._next_review = now + self._every_s
        if answer.button == Button.ACCEPT:
            # The robot runs exactly the plan that was shown, delayed by the time that it waited.
            plan = replace(plan, start=plan.start + now - asked_at)
            self._accepted = ChunkBuffer(), now
            self._accepted[0].add(plan)
            self._surprise.forget(but=plan)
            return review._replace(feedback=1)
        if answer.button == Button.RELABEL:
            ticks = np.arange(asked_at, plan.end - EPSILON_S, 1 / self._spec.rate_hz)
            review = review._replace(task=answer.task, actions=actions_at(plan, ticks).tolist())
        return review._replace(feedback=-1)

    def _by_teacher(self, observation: Observation, proposal: Proposal | None) -> Guidance:
        if not self._engaged:
            self._teacher.engage(observation, self._command)
        self._engaged, self._resuming, self._accepted = True, True, None
        self._next_review = observation.time + self._every_s
        self._surprise.forget()
        guidance = self._teacher.guide(observation, proposal)
        return _HOLD if guidance is None or guidance.action is None else guidance

    def _by_policy(self, observation: Observation, proposal: Proposal | None) -> Guidance:
        self._engaged, now, target = False, observation.time, None
        if self._accepted is not None:
            plan, accepted_at = self._accepted
            replaced = proposal is not None and proposal.chunk.start > accepted_at + EPSILON_S
            if replaced or (shown := plan.proposal(now)) is None:
                self._accepted = None
            else:
                proposal, target = shown, shown.action
        if proposal is None:
            return Guidance(None, None)
        return Guidance(self._faded(proposal.action, now), target, Actor.POLICY)

    def _faded(self, action: Floats, now: float) -> Floats:
        """Blends from the last command into the policy's actions when the policy resumes."""
        absolute = self._spec.action is not None and self._spec.action.mode == "absolute"
        if self._resuming and self._command is not None and absolute:
            self._fade = self._command - action, now - 1 / self._spec.rate_hz + _FADE_S
        self._resuming = False
        if self._fade is None or now + EPSILON_S >= self._fade[1]:
            return action
        faded: Floats = action + self._fade[0] * (self._fade[1] - now) / _FADE_S
        return faded
