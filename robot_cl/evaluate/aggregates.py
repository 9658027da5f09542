"""Sums up a few runs of several tasks, after Agarwal et al. (2021). Scores are (runs, tasks)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from robot_cl.core import Floats

THRESHOLDS = np.linspace(0, 1, 21)
_RESAMPLES = 10_000

Statistic = Callable[[Floats], Floats]
"""Reduces the last axis, which holds all scores."""


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float] | None
    """The 95% confidence interval. It is None for a single run."""


def format_estimate(each: Estimate | None, digits: int = 2) -> str:
    if each is None:
        return "-"
    number = f"{{:.{digits}f}}"
    interval = f" ({number} to {number})".format(*each.interval) if each.interval else ""
    return number.format(each.value) + interval


def mean(scores: Floats) -> Floats:
    means: Floats = scores.mean(axis=-1)
    return means


def iqm(scores: Floats) -> Floats:
    """Returns the interquartile mean, which is the mean of the middle half."""
    count = scores.shape[-1]
    return mean(np.sort(scores, axis=-1)[..., count // 4 : count - count // 4])


def estimate(scores: Floats, statistic: Statistic = mean) -> Estimate:
    """Returns a statistic with a stratified bootstrap interval, which resamples runs by task."""
    runs, tasks = scores.shape
    value = float(statistic(scores.ravel()))
    if runs == 1:
        return Estimate(value, None)
    drawn = np.random.default_rng(0).integers(runs, size=(_RESAMPLES, runs, tasks))
    resampled = scores[drawn, np.arange(tasks)].reshape(_RESAMPLES, -1)
    low, high = np.percentile(statistic(resampled), [2.5, 97.5]).tolist()
    return Estimate(value, (low, high))


def estimate_mean(values: Sequence[float]) -> Estimate:
    """Returns a mean with its bootstrap interval, holding only one resample at a time."""
    scores, rng = np.array(values), np.random.default_rng(0)
    if len(scores) == 1:
        return Estimate(values[0], None)
    means = [rng.choice(scores, len(scores)).mean() for _ in range(_RESAMPLES)]
    low, high = np.percentile(means, [2.5, 97.5]).tolist()
    return Estimate(float(scores.mean()), (low, high))


def profile(scores: Floats) -> list[Estimate]:
    """Returns the share of the scores that lie above each of `THRESHOLDS`."""
    return [estimate((scores > threshold).astype(float)) for threshold in THRESHOLDS.round(6)]
