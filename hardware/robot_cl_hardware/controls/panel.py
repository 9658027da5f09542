"""Puts a status into the words and pictures that a window and a terminal both show."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from robot_cl.core import Button, Image, Status
from robot_cl.core.text import printable
from robot_cl_hardware.controls.keys import BUTTON_KEYS, DIGITS, press_of, relabels

_MAX_CHARACTERS = 240


class Legend(NamedTuple):
    """What a device calls its parts."""

    names: Mapping[str, str]
    """The label to show for a key, where it is not the key's own name."""
    motions: Sequence[str]
    notice: str = ""


class Panel(NamedTuple):
    """The text and pictures to show. The text is free of control characters."""

    heading: str
    prompt: str
    buttons: Sequence[str]
    motions: Sequence[str]
    view: Image | None
    cameras: Sequence[Image]
    left_s: float | None

    def timed_heading(self, every_s: int = 1) -> str:
        """Puts the clock first, where a long instruction cannot push it off the screen."""
        if self.left_s is None:
            return self.heading
        minutes, seconds = divmod(every_s * math.ceil(self.left_s / every_s), 60)
        return f"{minutes}:{seconds:02} left. {self.heading}"


def panel_of(status: Status, legend: Legend) -> Panel:
    prompt = status.prompt
    if status.question is not None and status.question.description not in prompt:
        prompt = f"{prompt} {status.question.description}"
    first_keys: dict[Button, str] = {}
    for key in BUTTON_KEYS:
        if press := press_of(key, status):
            first_keys.setdefault(press.button, key)
    labels = [(key, button.value.replace("_", " ")) for button, key in first_keys.items()]
    tasks = zip(DIGITS, relabels(status), strict=False)
    labels += [(digit, f"right for {task}") for digit, task in tasks]
    return Panel(
        heading=f"{_plain(status.task.instruction)} ({status.phase}, {len(status.saved)} saved)",
        prompt=_plain(legend.notice or prompt),
        buttons=[_plain(f"{legend.names.get(key, key.title())}: {text}") for key, text in labels],
        motions=legend.motions,
        view=status.view,
        cameras=list(status.observation.images.values()) if status.observation else [],
        left_s=status.left_s,
    )


def _plain(text: str) -> str:
    return printable(text[:_MAX_CHARACTERS])
