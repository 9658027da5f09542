"""Shows the robot to a person at the controls, who starts, ends and judges each episode."""

import math
import time
from dataclasses import replace
from typing import Literal

from robot_cl.core import (
    Button,
    Clock,
    Controls,
    Hold,
    Image,
    InputError,
    Motion,
    Observation,
    Question,
    Restorable,
    Robot,
    Status,
    Step,
    Task,
)
from robot_cl.core.abilities import Viewable
from robot_cl.rollout.operator import Operator
from robot_cl.teaching.human import HumanTeacher

_FRAME_S = 0.02
_MAX_ABSENT_S = 120
_ENDINGS = (Button.KEEP, Button.REDO, Button.FAIL)
_DEBOUNCE_S = 0.5
_SHARE_A_KEY = (Button.START, Button.KEEP, Button.HAND_BACK)
"""These reuse the key of the button offered just before, so a double press could trigger them."""

_Phase = Literal["ready", "moving", "running", "judging"]


class OperatorConsole(Operator):
    """Handles starts and endings, and passes other buttons to the teacher."""

    def __init__(self, controls: Controls, human: HumanTeacher, robot: Robot, clock: Clock) -> None:
        super().__init__(clock)
        self._controls, self._human, self._robot = controls, human, robot
        self._saved: tuple[str, ...] = ()
        self._out_of_time: tuple[str, ...] = ()
        self._status: Status | None = None
        self._offered_at: dict[Button, float] = {}
        self._view = robot.view if isinstance(robot, Viewable) else None
        self._stopped = False
        self._present_at = time.monotonic()
        self._motion: Motion | None = None
        self._early_at = -math.inf

    def expect(self, task: Task) -> None:
        self._task = task
        self._step: Step | None = None
        self._uncertainty: float | None = None
        self._timed_steps = 0

    def cancelled(self) -> bool:
        """Returns whether to stop. A moving robot cannot wait, so a lost link stops it too."""
        if not isinstance(self._robot, Restorable):
            self._show("moving", "The robot is going to its start.", (), self._robot.observe())
            self._stopped |= self._motion is None
        return self._stopped

    def prepare(self, note: str) -> bool:
        simulated = isinstance(self._robot, Restorable)
        prompt = note or ("Start when you are ready." if simulated else "Set the scene up.")
        if self._saved and self._saved[-1] in self._out_of_time:
            prompt = f"The last episode ran out of time. {prompt}"
        return self._await("ready", prompt, (Button.START,)) == Button.START

    def watch(self, step: Step, until: float) -> Button | None:
        self._step = step
        self._timed_steps += step.hold != Hold.WAITING_FOR_TEACHER
        if step.review is not None:
            self._uncertainty = step.review.uncertainty
        while True:
            before, (prompt, buttons) = self._motion, self._human.offer
            pressed = self._show("running", prompt, (*buttons, *_ENDINGS), step.observation)
            if pressed is not None or self._ticks_early(before):
                return pressed
            frame = self._clock.now() + _FRAME_S
            self._clock.sleep_until(until if frame > until - _FRAME_S / 2 else frame)
            if self._clock.now() >= until:
                return None

    def saved(self, episode_id: str) -> None:
        self._saved += (episode_id,)
        if not self._left_s:
            self._out_of_time += (episode_id,)

    def judge(self, pressed: Button | None) -> Button | None:
        return pressed or self._await("judging", "Time is up. Keep it?", _ENDINGS)

    def leave(self) -> None:
        """Shows that the robot is free, as training may go on after the last episode."""
        if self._status is not None:
            over = Status("ended", self._task, self._status.spec, "The robot is free.", ())
            self._controls.show(replace(over, saved=self._saved, out_of_time=self._out_of_time))

    @property
    def _left_s(self) -> float:
        left_s = self._task.time_limit_s - self._timed_steps / self._robot.spec.rate_hz
        return max(round(left_s, 6), 0)

    def _debounced(self, buttons: tuple[Button, ...]) -> tuple[Button, ...]:
        now = time.monotonic()
        self._offered_at = {button: self._offered_at.get(button, now) for button in buttons}
        return tuple(
            button
            for button, since in self._offered_at.items()
            if button not in _SHARE_A_KEY or now - since >= _DEBOUNCE_S
        )

    def _ticks_early(self, before: Motion | None) -> bool:
        """Returns whether a slow robot should tick now, because a key has just been pressed."""
        period, now = 1 / self._robot.spec.rate_hz, self._clock.now()
        if before is None or self._motion is None or period < 2 * _FRAME_S:
            return False
        began = any(new and not old for new, old in zip(self._motion, before, strict=True))
        if not began or now - self._early_at < period:
            return False
        self._clock.sleep_until(now + 1e-3)  # Every step needs a time of its own.
        self._early_at = now
        return True

    def _await(self, phase: _Phase, prompt: str, buttons: tuple[Button, ...]) -> Button:
        """Waits for a button in wall-clock time, so that a simulator's time stands still."""
        while (pressed := self._show(phase, prompt, buttons, self._robot.observe())) is None:
            time.sleep(2 * _FRAME_S)
        return pressed

    def _picture(self, question: Question | None) -> Image | None:
        try:
            return self._view(question.plan.actions if question else None) if self._view else None
        except InputError:  # A simulator without cameras may have no OpenGL either.
            self._view = None
            return None

    def _show(
        self, phase: _Phase, prompt: str, buttons: tuple[Button, ...], observation: Observation
    ) -> Button | None:
        """Returns the button that ends this phase, if one was pressed."""
        question = self._human.question if phase == "running" else None
        buttons = self._debounced(buttons)
        self._status = Status(
            phase,
            self._task,
            self._robot.spec,
            prompt,
            (*buttons, Button.STOP),
            observation,
            self._picture(question),
            self._step,
            question.uncertainty if question else self._uncertainty,
            question,
            self._saved,
            self._out_of_time,
            None if phase == "judging" else self._left_s,
        )
        self._controls.show(self._status)
        pressed = None
        for press in self._controls.presses():
            self._stopped |= press.button == Button.STOP
            if press.button not in buttons:
                continue
            if press.button in (Button.START, *_ENDINGS):
                pressed = pressed or press.button
            else:
                self._human.press(press)
                # A hold offers this button already, so its debounce time must start again.
                self._offered_at.pop(Button.HAND_BACK, None)
        self._motion, now = self._controls.motion(), time.monotonic()
        if self._motion is not None:
            self._present_at = now
        self._stopped |= now - self._present_at > _MAX_ABSENT_S
        return Button.STOP if self._stopped else pressed
