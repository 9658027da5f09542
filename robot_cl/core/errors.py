"""The error that users can fix, and the messages that several layers share."""

import difflib
import re
from collections.abc import Iterable

_MAX_LISTED = 24
_NAME = re.compile(r"\w[\w.-]{0,99}")


class InputError(Exception):
    """Bad input or a missing prerequisite. The message names the cause and the fix."""

    @property
    def fields(self) -> dict[str, object]:
        """What the command's JSON holds besides the message."""
        return {}


def unknown_name(kind: str, name: str, choices: Iterable[str]) -> InputError:
    """Returns the error for a failed lookup, listing near matches or else the choices."""
    known = sorted(choices)
    if near := difflib.get_close_matches(name[:200].lower(), known, n=4):
        hint = f"Did you mean: {', '.join(near)}?"
    elif known:
        more = ", ..." if len(known) > _MAX_LISTED else "."
        hint = f"Choose from: {', '.join(known[:_MAX_LISTED])}{more}"
    else:
        hint = "There are none to choose from."
    return InputError(f"Unknown {kind} {name[:200]!r}. {hint}")


def check_name(kind: str, name: str) -> str:
    """Returns `name` if it is safe as a file name."""
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{name[:200]!r} cannot name a {kind}. Use up to 100 letters, digits, '_', '-' and "
            "'.', starting with a letter or digit."
        )
    return name


def check_range(key: str, value: float, low: float, high: float) -> None:
    """Refuses a setting that is not a number in [low, high]."""
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not low <= value <= high:
        raise InputError(f"{key} must be a number from {low:,} to {high:,}, not {value!r}.")


def check_count(key: str, value: int, low: int, high: int) -> None:
    """Refuses a setting that is not a whole number in [low, high]."""
    if isinstance(value, bool) or not isinstance(value, int) or not low <= value <= high:
        raise InputError(f"{key} must be a whole number from {low:,} to {high:,}, not {value!r}.")
