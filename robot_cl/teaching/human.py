"""A person who corrects the policy."""

from collections.abc import Sequence

import numpy as np

from robot_cl.core import (
    Actor,
    Button,
    Chunk,
    Controls,
    Floats,
    Guidance,
    Observation,
    Press,
    Proposal,
    Question,
    Robot,
    Task,
    Teacher,
    Teleoperator,
)
from robot_cl.core.abilities import DescribesPlans

_ANSWERS = (Button.ACCEPT, Button.REJECT, Button.RELABEL)
_JOINTS_NAMED = 3


class HumanTeacher:
    """An `InteractiveTeacher` who moves the robot with `device`, and answers with `controls`.

    Args:
        alone: Whether there is no policy to hand back to.
        tasks: The tasks to which a plan may be relabelled.
    """

    def __init__(
        self, device: Teacher, controls: Controls, alone: bool, tasks: Sequence[str] = ()
    ) -> None:
        self._device, self._controls, self._alone, self._tasks = device, controls, alone, tasks
        self.question: Question | None = None
        self._pressed: Press | None = None
        self._driving = self._paused = False

    def reset(self, robot: Robot, task: Task, seed: int) -> None:
        self._device.reset(robot, task, seed)
        self._spec = robot.spec
        self.question, self._pressed, self._paused = None, None, False

    @property
    def offer(self) -> tuple[str, tuple[Button, ...]]:
        """The prompt to show, and the buttons that apply."""
        if self._alone:
            return "Show the robot how.", ()
        if self.question is not None:
            answers = _ANSWERS if self._tasks else _ANSWERS[:2]
            return f"Is this right? {self.question.description}", (*answers, Button.TAKE_OVER)
        if self._paused:
            return "The link was lost, so the robot waits.", (Button.TAKE_OVER, Button.HAND_BACK)
        if self._driving:
            return "You have control.", (Button.HAND_BACK,)
        return "The policy has control.", (Button.TAKE_OVER,)

    def press(self, press: Press) -> None:
        unknown_task = press.button == Button.RELABEL and press.task not in self._tasks
        if press.button in self.offer[1] and not unknown_task:
            self._pressed = press

    def attend(self, observation: Observation, proposal: Proposal | None, driving: bool) -> Actor:
        if (motion := self._controls.motion()) is None:
            self.question, self._pressed, self._paused = None, None, not self._alone
            return Actor.HOLD
        button = self._pressed.button if self._pressed else None
        if button not in _ANSWERS:
            self._pressed = None
        takes = self._alone or any(motion) or button == Button.TAKE_OVER
        if self._paused and not takes and button != Button.HAND_BACK:
            return Actor.HOLD
        self._paused, self._driving = False, takes or (driving and button != Button.HAND_BACK)
        return Actor.TEACHER if self._driving else Actor.POLICY

    def engage(self, observation: Observation, command: Floats | None) -> None:
        self.question, self._pressed, self._driving = None, None, True
        if command is None and not self._alone:
            command = self._standstill(observation)
        if command is not None and isinstance(self._device, Teleoperator):
            self._device.engage(observation, command)

    def guide(self, observation: Observation, proposal: Proposal | None) -> Guidance | None:
        return self._device.guide(observation, proposal)

    def answer(self, observation: Observation, plan: Chunk, uncertainty: float) -> Press | None:
        if self.question is None:
            device = self._device
            describe = device.describe if isinstance(device, DescribesPlans) else self._describe
            self.question = Question(plan, describe(observation, plan), self._tasks, uncertainty)
        if (answer := self._pressed) is not None:
            self.question = self._pressed = None
        return answer

    def _standstill(self, observation: Observation) -> Floats | None:
        """Returns the action that stays where the robot is, if its actions are its joints."""
        joints, actions = self._spec.joint_names, self._spec.action_names
        if not set(actions) <= set(joints):
            return None
        return observation.joints[[joints.index(name) for name in actions]]

    def _describe(self, observation: Observation, plan: Chunk) -> str:
        assert self._spec.action is not None
        values, start = self._spec.action.dimensions, self._standstill(observation)
        changes = plan.actions[-1] - (plan.actions[0] if start is None else start)
        seconds = np.abs(changes) / [value.max_speed or 1 for value in values]
        most = seconds.argsort()[::-1][:_JOINTS_NAMED]
        return ", ".join(f"{values[i].name} {changes[i]:+.2f} {values[i].unit}" for i in most)
