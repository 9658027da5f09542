"""Puts other people's text into messages and files."""

import re
from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """Their text must not be able to move the cursor, or to end a comment."""
    return "".join(character if character.isprintable() else " " for character in text)


def listed(names: Sequence[str], most: int) -> str:
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more} more" if more > 0 else "")


def first_line(error: BaseException) -> str:
    """Returns as much of a library's message as fits in one of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:300]


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [[_cell(value) for value in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def as_name(text: str) -> str:
    """Makes a file's name fit to be part of a version's."""
    return re.sub(r"\W", "_", text)[:40]


def naturally(name: object) -> list[str]:
    """A sort key that puts demo_2 before demo_10."""
    return [part.zfill(30) if part.isdigit() else part for part in re.split(r"(\d+)", str(name))]


def _cell(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return printable(str(value))
