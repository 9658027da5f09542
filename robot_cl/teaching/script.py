"""A scripted teacher as a mentor, to rehearse and measure teaching in simulation."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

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
    check_range,
)
from robot_cl.teaching.surprise import actions_at


@dataclass(frozen=True)
class Manner:
    """The `script` settings, which config.yaml explains."""

    tolerance: float
    leniency: dict[str, float]
    least_s: float
    agree_s: float
    alarm: float
    alarm_s: float

    def __post_init__(self) -> None:
        if not isinstance(self.leniency, dict):
            raise InputError("script.leniency must give a factor for each joint's name.")
        numbers = {key: value for key, value in vars(self).items() if key != "leniency"}
        numbers |= {f"leniency.{name}": factor for name, factor in self.leniency.items()}
        for key, value in numbers.items():
            check_range(f"script.{key}", value, 1e-6, 1000)


class Script:
    """A `Mentor` that calls an action wrong if it is far from its own.

    Args:
        watches: Whether it steps in unasked. Otherwise it only answers questions.
        tasks: Those to which it may relabel a plan.
    """

    def __init__(
        self,
        make_teacher: Callable[[], Teacher],
        manner: Manner,
        watches: bool,
        tasks: Sequence[Task] = (),
    ) -> None:
        self._teacher, self._manner, self._watches = make_teacher(), manner, watches
        self._others = [(task, make_teacher()) for task in tasks]

    def reset(self, robot: Robot, task: Task, seed: int) -> None:
        self._teacher.reset(robot, task, seed)
        self._robot, self._seed, self._period = robot, seed, 1 / robot.spec.rate_hz
        leniency = self._manner.leniency
        self._leniency = np.array([leniency.get(name, 1) for name in robot.spec.action_names])
        self._driven_s = self._agreed_s = self._alarmed_s = 0.0

    def attend(self, observation: Observation, proposal: Proposal | None, driving: bool) -> Actor:
        manner, period = self._manner, self._period
        self._advice = self._teacher.guide(observation, proposal)
        if proposal is None:
            return Actor.TEACHER if driving else Actor.POLICY
        error = self._error(proposal.action, self._advice)
        if driving:
            self._driven_s += period
            self._agreed_s = self._agreed_s + period if error < manner.tolerance else 0
            done = min(self._driven_s - manner.least_s, self._agreed_s - manner.agree_s)
            return Actor.POLICY if done > -EPSILON_S else Actor.TEACHER
        self._alarmed_s = self._alarmed_s + period if self._watches and error > manner.alarm else 0
        return Actor.TEACHER if self._alarmed_s > manner.alarm_s - EPSILON_S else Actor.POLICY

    def engage(self, observation: Observation, command: Floats | None) -> None:
        self._driven_s = self._agreed_s = self._alarmed_s = 0.0

    def guide(self, observation: Observation, proposal: Proposal | None) -> Guidance | None:
        return self._advice

    def answer(self, observation: Observation, plan: Chunk, uncertainty: float = 0) -> Press:
        [action] = actions_at(plan, np.array([observation.time]))
        if self._error(action, self._advice) <= self._manner.tolerance:
            return Press(Button.ACCEPT)
        for task, teacher in self._others:
            with contextlib.suppress(InputError):  # It cannot be done in this scene.
                teacher.reset(self._robot, task, self._seed)
                if self._error(action, teacher.guide(observation, None)) <= self._manner.tolerance:
                    return Press(Button.RELABEL, task.name)
        return Press(Button.REJECT)

    def _error(self, action: Floats, advice: Guidance | None) -> float:
        """Where it has no advice, it has no objection."""
        if advice is None or advice.target is None:
            return 0.0
        return float((np.abs(action - advice.target) / self._leniency).max())
