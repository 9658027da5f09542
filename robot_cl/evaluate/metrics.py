"""Success rates, their intervals, and forgetting."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

_Z_95 = 1.959964


@dataclass(frozen=True)
class Score:
    successes: int
    episodes: int

    @property
    def rate(self) -> float:
        return self.successes / self.episodes

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% Wilson interval, which is also valid at 0% and 100%."""
        n, z2 = self.episodes, _Z_95**2
        centre = (self.successes + z2 / 2) / (n + z2)
        half = _Z_95 * math.sqrt(n * self.rate * (1 - self.rate) + z2 / 4) / (n + z2)
        return min(max(centre - half, 0.0), self.rate), max(min(centre + half, 1.0), self.rate)


Matrix = Sequence[Sequence[Score]]
"""Row i holds every task's score after task i was learned."""


def pooled(scores: Sequence[Score]) -> Score:
    return Score(sum(s.successes for s in scores), sum(s.episodes for s in scores))


def forgetting(matrix: Matrix) -> float:
    """Returns the mean fall in success from just after a task was learned to the last stage."""
    falls = [matrix[i][i].rate - matrix[-1][i].rate for i in range(len(matrix) - 1)]
    return sum(falls) / len(falls) if falls else 0.0


def with_interval(score: Score) -> str:
    low, high = score.interval
    return f"{score.rate:.0%} ({low:.0%}-{high:.0%})"
