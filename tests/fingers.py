"""Scripted stand-ins for a person and their device."""

import numpy as np

from robot_cl.core import Button, Guidance, Motion, Press


class Fingers:
    """`Controls` worked by a generator, which is resumed after each status that is shown."""

    def __init__(self, script=None):
        self.held, self.pressed, self.status = Motion(), [], None
        self._script = iter(()) if script is None else script(self)

    def motion(self):
        return self.held

    def presses(self):
        pressed, self.pressed = self.pressed, []
        return pressed

    def show(self, status):
        self.status = status
        next(self._script, None)

    def press(self, button, task=None):
        """Waits until it is offered."""
        while button not in self.status.buttons:
            yield
        self.pressed.append(Press(button, task))
        yield

    def steps(self, count, that=lambda step: True):
        """Waits for so many new steps of some kind."""
        last = self.status.step
        while count:
            yield
            if (step := self.status.step) is not last and step is not None:
                count, last = count - bool(that(step)), step

    def start(self):
        yield from self.press(Button.START)
        yield from self.steps(2)


class Stick:
    """A `Teleoperator` whose x moves every joint."""

    is_led = True
    slowness = 100

    def __init__(self, controls, stride=0.05):
        self.controls, self.stride = controls, stride

    def reset(self, robot, task, seed):
        self.command = None

    def engage(self, observation, command):
        self.command = np.array(command)

    def guide(self, observation, proposal):
        start = observation.joints if self.command is None else self.command
        self.command = start + self.stride * self.controls.motion().x
        return Guidance(self.command, self.command)
