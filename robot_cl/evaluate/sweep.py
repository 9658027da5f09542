"""Measures success against the interval between a policy's decisions, and against their delay."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from robot_cl.core import Chunk, Policy, Request
from robot_cl.rollout.episode import Attempt, RolloutConfig
from robot_cl.rollout.runner import roll_out

TICKS = (1, *range(2, 31, 2))
"""The intervals of the Frequency-Averaged Score, as in its authors' code."""
DELAYS_S = (0.0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1.2)
_TOLERATED = 0.9


@dataclass(frozen=True)
class Curve:
    seconds: list[float]
    successes: list[int]
    tolerated_s: float | None
    """Up to here, success stays within 10% of the first point's. None if that has no success."""

    @classmethod
    def of(cls, seconds: Sequence[float], successes: Sequence[int]) -> "Curve":
        last = 0
        while last + 1 < len(seconds) and successes[last + 1] >= _TOLERATED * successes[0]:
            last += 1
        return cls(list(seconds), list(successes), seconds[last] if successes[0] else None)


@dataclass(frozen=True)
class Sweep:
    fas: float
    """The Frequency-Averaged Score: the area under success by ticks, over 30. At most 29/30."""
    episodes: int
    """The number of rollouts at each point."""
    interval: Curve
    delay: Curve
    """Success by inference delay. A policy that tolerates long intervals may still fail here."""

    @classmethod
    def of(cls, successes: Sequence[int], episodes: int, rate_hz: float) -> "Sweep":
        """Makes the curves from the successes at each of `TICKS`, then at each of `DELAYS_S`."""
        by_interval, by_delay = successes[: len(TICKS)], successes[len(TICKS) :]
        fas = float(np.trapezoid(by_interval, TICKS)) / episodes / TICKS[-1]
        intervals_s = [ticks / rate_hz for ticks in TICKS]
        return cls(fas, episodes, Curve.of(intervals_s, by_interval), Curve.of(DELAYS_S, by_delay))

    def __str__(self) -> str:
        score = f"Frequency-Averaged Score: {self.fas:.2f}."
        if self.interval.tolerated_s is None or self.delay.tolerated_s is None:
            return score
        return (
            f"{score} Success holds up to {self.interval.tolerated_s:.2g} s between decisions, and "
            f"up to {1000 * self.delay.tolerated_s:.0f} ms for the link and the model together."
        )


def run_sweep(
    rollout: RolloutConfig, attempts: Sequence[Attempt], rate_hz: float, workers: int | None
) -> Sweep:
    """Runs the attempts at every interval and at every delay."""
    assert rollout.policy is not None
    makers = [functools.partial(_FixedInterval, rollout.policy, ticks / rate_hz) for ticks in TICKS]
    configs = [replace(rollout, policy=make, inference_s=0.0) for make in makers]
    configs += [replace(rollout, inference_s=delay_s) for delay_s in DELAYS_S]
    done = roll_out([(each, attempts) for each in configs], "Sweeping", workers)
    successes = [sum(bool(outcome.success) for outcome in outcomes) for outcomes in done]
    return Sweep.of(successes, len(attempts), rate_hz)


class _FixedInterval:
    """A policy that replans once per interval. A shorter chunk repeats its last action."""

    def __init__(self, make: Callable[[], Policy], interval_s: float) -> None:
        self._policy, self._interval_s = make(), interval_s
        self.spec = self._policy.spec

    def infer(self, requests: Sequence[Request]) -> list[Chunk]:
        return [self._stretched(chunk) for chunk in self._policy.infer(requests)]

    def _stretched(self, chunk: Chunk) -> Chunk:
        missing = max(int(self._interval_s / chunk.period) + 2 - len(chunk.actions), 0)
        actions = np.pad(chunk.actions, ((0, missing), (0, 0)), mode="edge")
        return replace(chunk, actions=actions, replan_s=self._interval_s)
