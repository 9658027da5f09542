"""A scripted teacher that corrects the policy, for testing teaching in simulation."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from robot_cl.control.buffer import EPSILON_S
from robot_cl.core import (
    Actor,
    Button,
    Chunk,
    Floats,
    Guidance,
    InputError,
    Observation,
    Press,
    Proposal,
    Robot,
    Task,
    Teacher,
)
from robot_cl.core.settings import between, checked
from robot_cl.teaching.surprise import actions_at

_Positive = Annotated[float, between(1e-6, 1000)]


@checked("script")
@dataclass(frozen=True)
class ScriptConfig:
    """How a scripted teacher answers, and when it intervenes.

    The error is the largest difference between the policy's action and the teacher's own, in the
    units of the actions.
    """

    tolerance: _Positive = 0.12
    """The teacher accepts an action chunk if the error of its next action is at most this."""
    leniency: Annotated[dict[str, _Positive], "by joint"] = field(
        default_factory=lambda: {"wrist_roll": 2.5, "gripper": 2}
    )
    """The error of each of these joints is divided by the given factor."""
    least_s: _Positive = 0.6
    """An intervention lasts at least this many seconds."""
    agree_s: _Positive = 0.2
    """The teacher hands back once the error has been below `tolerance` for this many seconds."""
    alarm: _Positive = 0.2
    """With ask=never, the teacher intervenes when the error stays above this threshold."""
    alarm_s: _Positive = 0.2
    """The error must stay above `alarm` for this many seconds."""


class Script:
    """An `InteractiveTeacher` that rejects an action if it is far from its own.

    Args:
        watches: Whether it intervenes unasked. Otherwise it only answers questions.
        tasks: The tasks to which it may relabel a plan.
    """

    def __init__(
        self,
        make_teacher: Callable[[], Teacher],
        settings: ScriptConfig,
        watches: bool,
        tasks: Sequence[Task] = (),
    ) -> None:
        self._teacher, self._settings, self._watches = make_teacher(), settings, watches
        self._others = [(task, make_teacher()) for task in tasks]

    def reset(self, robot: Robot, task: Task, seed: int) -> None:
        self._teacher.reset(robot, task, seed)
        self._robot, self._seed, self._period = robot, seed, 1 / robot.spec.rate_hz
        leniency = self._settings.leniency
        self._leniency = np.array([leniency.get(name, 1) for name in robot.spec.action_names])
        self._driven_s = self._agreed_s = self._alarmed_s = 0.0

    def attend(self, observation: Observation, proposal: Proposal | None, driving: bool) -> Actor:
        settings, period = self._settings, self._period
        self._advice = self._teacher.guide(observation, proposal)
        if proposal is None:
            return Actor.TEACHER if driving else Actor.POLICY
        error = self._error(proposal.action, self._advice)
        if driving:
            self._driven_s += period
            self._agreed_s = self._agreed_s + period if error < settings.tolerance else 0
            done = min(self._driven_s - settings.least_s, self._agreed_s - settings.agree_s)
            return Actor.POLICY if done > -EPSILON_S else Actor.TEACHER
        alarmed = self._watches and error > settings.alarm
        self._alarmed_s = self._alarmed_s + period if alarmed else 0
        return Actor.TEACHER if self._alarmed_s > settings.alarm_s - EPSILON_S else Actor.POLICY

    def engage(self, observation: Observation, command: Floats | None) -> None:
        self._driven_s = self._agreed_s = self._alarmed_s = 0.0

    def guide(self, observation: Observation, proposal: Proposal | None) -> Guidance | None:
        return self._advice

    def answer(self, observation: Observation, plan: Chunk, uncertainty: float = 0) -> Press:
        [action] = actions_at(plan, np.array([observation.time]))
        if self._error(action, self._advice) <= self._settings.tolerance:
            return Press(Button.ACCEPT)
        for task, teacher in self._others:
            with contextlib.suppress(InputError):  # That task cannot be done in this scene.
                teacher.reset(self._robot, task, self._seed)
                advice = teacher.guide(observation, None)
                if self._error(action, advice) <= self._settings.tolerance:
                    return Press(Button.RELABEL, task.name)
        return Press(Button.REJECT)

    def _error(self, action: Floats, advice: Guidance | None) -> float:
        """Returns the largest scaled difference from the advice, or 0 if there is no advice."""
        if advice is None or advice.target is None:
            return 0.0
        return float((np.abs(action - advice.target) / self._leniency).max())
