"""An import's warnings, grouped."""

import re
from collections import defaultdict
from pathlib import Path

from robot_cl.core.text import listed

_MAX_EXAMPLES = 5
_VARYING = re.compile(r"\d{3,}|(?<= )[\d.]+(?= )")
"""Counts and file numbers, but not the digit in a camera's name."""


class ImportWarnings:
    """Collects warnings, so that one that many episodes share is given once."""

    def __init__(self, source: Path) -> None:
        self._prefix = f"{source}/"
        self._cases: dict[str, list[tuple[str, str, str]]] = defaultdict(list)

    def add(self, where: str, problem: str, details: str = "") -> None:
        problem = problem.replace(self._prefix, "")
        self._cases[_VARYING.sub("", problem)].append((where, problem, details))

    def lines(self) -> list[str]:
        lines = []
        for cases in self._cases.values():
            (first, problem, details), *others = cases
            if all(case[1] == problem for case in others):
                alike = all(case[2] == details for case in others)
                places = [w if alike else f"{w} ({own})" for w, _, own in cases]
                line = f"{listed(places, _MAX_EXAMPLES)}: {problem}"
                lines.append(f"{line} ({details})" if alike and details else line)
            else:
                likewise = listed([case[0] for case in others], _MAX_EXAMPLES)
                lines.append(f"{first}: {problem} Likewise {likewise}.")
        return lines
