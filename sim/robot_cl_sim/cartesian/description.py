"""Says what a plan does, for a person who must judge it."""

from collections.abc import Sequence

from robot_cl.core import Floats

_DIRECTIONS = (("ahead", "back"), ("left", "right"), ("up", "down"))
_NOTICEABLE = 0.1
_SQUEEZE = 0.25
"""Jaws that hold an object are commanded up to this share of their travel tighter than they are."""


def describe_motion(shift: Floats, closures: Sequence[float]) -> str:
    """Describes the hand's shift in metres, and the jaws' closure now and in each planned row."""
    centimetres = [round(100 * float(metres)) for metres in shift]
    moves = [
        f"{abs(length)} cm {names[length < 0]}"
        for length, names in zip(centimetres, _DIRECTIONS, strict=True)
        if length
    ]
    return "; ".join([", ".join(moves) or "stays in place", *_grip(closures)])


def _grip(closures: Sequence[float]) -> list[str]:
    if not closures:
        return []
    now, first, last = closures[0], closures[1], closures[-1]
    if last - max(now, first) > _NOTICEABLE or last - now > _SQUEEZE:
        return ["closes the jaws"]
    return ["opens the jaws"] if now - last > _NOTICEABLE else []
