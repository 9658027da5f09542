"""Success against the interval between decisions, and its Frequency-Averaged Score."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from robot_cl.core import Chunk, Policy, Request
from robot_cl.evaluate.rollouts import Attempt, Rig, roll_out

TICKS = (1, *range(2, 31, 2))
"""Those of the score's authors, Patel and Siegelmann."""
_TOLERATED = 0.9


@dataclass(frozen=True)
class Sweep:
    intervals_s: list[float]
    successes: list[int]
    episodes: int
    """At each interval."""
    fas: float
    """The area under success against ticks, over 30. A perfect policy gets 29/30."""
    tolerated_s: float | None
    """Up to this interval, success stays within a tenth of its best."""

    @classmethod
    def of(cls, successes: Sequence[int], episodes: int, rate_hz: float) -> "Sweep":
        fas = float(np.trapezoid(successes, TICKS)) / episodes / TICKS[-1]
        intervals_s = [ticks / rate_hz for ticks in TICKS]
        best = last = int(np.argmax(successes))
        while last + 1 < len(TICKS) and successes[last + 1] >= _TOLERATED * successes[best]:
            last += 1
        tolerated_s = intervals_s[last] if successes[best] else None
        return cls(intervals_s, list(successes), episodes, fas, tolerated_s)

    def __str__(self) -> str:
        score = f"Frequency-Averaged Score: {self.fas:.2f}."
        if self.tolerated_s is None:
            return score
        return (
            f"{score} Success holds with a decision every {self.tolerated_s:.2g} s. Actions get as "
            f"old as that when an answer takes about {self.tolerated_s / 2:.2g} s."
        )


def sweep_intervals(
    rig: Rig, attempts: Sequence[Attempt], rate_hz: float, workers: int | None
) -> Sweep:
    assert rig.policy is not None
    makers = [functools.partial(_Seldom, rig.policy, ticks / rate_hz) for ticks in TICKS]
    done = roll_out([(replace(rig, policy=make), attempts) for make in makers], "Sweeping", workers)
    successes = [sum(bool(outcome.success) for outcome in outcomes) for outcomes in done]
    return Sweep.of(successes, len(attempts), rate_hz)


class _Seldom:
    """Decides once an interval. A chunk that is shorter goes on with its last action."""

    def __init__(self, make: Callable[[], Policy], interval_s: float) -> None:
        self._policy, self._interval_s = make(), interval_s
        self.spec = self._policy.spec

    def infer(self, requests: Sequence[Request]) -> list[Chunk]:
        return [self._stretched(chunk) for chunk in self._policy.infer(requests)]

    def _stretched(self, chunk: Chunk) -> Chunk:
        lacking = max(int(self._interval_s / chunk.period) + 2 - len(chunk.actions), 0)
        actions = np.pad(chunk.actions, ((0, lacking), (0, 0)), mode="edge")
        return replace(chunk, actions=actions, replan_s=self._interval_s)
