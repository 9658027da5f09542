"""A gamepad as `Controls`."""

import math
from typing import Annotated

from robot_cl.core import Motion
from robot_cl.core.settings import between, checked
from robot_cl_hardware.controls.keyboard import Keyboard
from robot_cl_hardware.controls.keys import DIGITS, relabels
from robot_cl_hardware.controls.pad import Pad, Reading
from robot_cl_hardware.controls.panel import Legend

_KEYS = {
    "Start": "enter",
    "RB": "space",
    "A": "y",
    "B": "n",
    "X": "r",
    "Y": "f",
    "Back": "escape",
}
"""The key that each button stands for."""
_MOTIONS = ("Left stick move", "Right stick up/down, turn", "RT/LT close/open", "D-pad tilt")
_UNPLUGGED = "The gamepad is unplugged, so the robot waits. Plug it in, or press Escape."


@checked("teacher.controls")
class Gamepad(Keyboard):
    """Reads a gamepad. It shows the status as a `Keyboard` does, and its button keys work too.

    Args:
        dead_zone: The share of a stick's or trigger's travel that counts as rest.
    """

    def __init__(
        self, *, screen: str = "auto", dead_zone: Annotated[float, between(0, 0.9)] = 0.15
    ) -> None:
        self._dead_zone = dead_zone
        self._pad = Pad()
        self._reading = self._pad.read()
        self._keys: list[str] = []
        self._choice = 0
        """The index of the task that LB relabels to."""
        try:
            super().__init__(screen=screen)
        except BaseException:
            self._pad.close()
            raise

    def motion(self) -> Motion | None:
        if (reading := self._read()) is None or self._console.held() is None:
            return None
        axes = {name: self._live(value) for name, value in reading.axes.items()}
        return Motion(
            x=-axes["left_y"],
            y=-axes["left_x"],
            z=-axes["right_y"],
            yaw=-axes["right_x"],
            pitch=float(("up" in reading.buttons) - ("down" in reading.buttons)),
            grip=axes["right_trigger"] - axes["left_trigger"],
        )

    def close(self) -> None:
        super().close()
        self._pad.close()

    def _live(self, value: float) -> float:
        return math.copysign(max(abs(value) - self._dead_zone, 0) / (1 - self._dead_zone), value)

    def _read(self) -> Reading | None:
        before, self._reading = self._reading, self._pad.read()
        # The button that woke the pad up is not a press.
        fresh = self._reading.buttons - before.buttons if before and self._reading else frozenset()
        self._choice += ("right" in fresh) - ("left" in fresh)
        self._choice %= len(relabels(self._status)) or 1
        self._keys += [key for button, key in self._bindings().items() if button in fresh]
        return self._reading

    def _bindings(self) -> dict[str, str]:
        return _KEYS | {"LB": DIGITS[self._choice] if relabels(self._status) else "h"}

    def _struck(self) -> list[str]:
        self._read()
        keys, self._keys = self._keys, []
        return [*keys, *super()._struck()]

    def _legend(self) -> Legend:
        if self._reading is None:
            return Legend({}, (), _UNPLUGGED)
        names = {key: button for button, key in self._bindings().items()}
        choosing = ["D-pad left/right choose for LB"] if len(relabels(self._status)) > 1 else []
        return Legend(names, [*_MOTIONS, *choosing])
