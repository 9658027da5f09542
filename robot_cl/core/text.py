"""Puts other people's text into messages and files."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """Their text must not be able to move the cursor, or to end a comment."""
    return "".join(character if character.isprintable() else " " for character in text)


def listed(names: Sequence[str], most: int) -> str:
    more = len(names) - most
    return ", ".join(names[:most]) + f" and {more} more" * (more > 0)


def first_line(error: BaseException) -> str:
    """Returns as much of a library's message as fits in one of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:300]
