"""What each key does. The studio's page uses the same ones."""

from collections.abc import Collection

from robot_cl.core import Button, Motion, Press, Status

_MOTIONS = {
    "x": (("w", "up"), ("s", "down")),
    "y": (("a", "left"), ("d", "right")),
    "z": (("e",), ("q",)),
    "yaw": (("j",), ("l",)),
    "pitch": (("i",), ("k",)),
    "grip": (("c",), ("o",)),
}
_BUTTONS = {
    "enter": (Button.START, Button.KEEP),
    "space": (Button.TAKE_OVER, Button.HAND_BACK),
    "h": (Button.HAND_BACK,),  # After a hold both are on offer, and Space takes over.
    "y": (Button.ACCEPT,),
    "n": (Button.REJECT,),
    "r": (Button.REDO,),
    "f": (Button.FAIL,),
    "escape": (Button.STOP,),
}
BUTTON_KEYS = tuple(_BUTTONS)
DIGITS = tuple("123456789")


def motion_of(held: Collection[str]) -> Motion:
    def down(keys: tuple[str, ...]) -> float:
        return float(any(key in held for key in keys))

    return Motion(**{axis: down(more) - down(less) for axis, (more, less) in _MOTIONS.items()})


def press_of(key: str, status: Status | None) -> Press | None:
    """Returns what the key does at the moment, if anything."""
    if key in DIGITS:
        task = dict(zip(DIGITS, relabels(status), strict=False)).get(key)
        return None if task is None else Press(Button.RELABEL, task)
    return next((Press(button) for button in _BUTTONS.get(key, ()) if works(button, status)), None)


def works(button: Button, status: Status | None) -> bool:
    return button == Button.STOP or (status is not None and button in status.buttons)


def relabels(status: Status | None) -> list[str]:
    """Returns the tasks that the digits stand for."""
    if status is None or status.question is None or Button.RELABEL not in status.buttons:
        return []
    return list(status.question.tasks[: len(DIGITS)])
