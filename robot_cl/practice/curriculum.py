"""Prefers the tasks and start states that succeed half the time, as they teach the most."""

from collections.abc import Mapping, Sequence

import numpy as np

from robot_cl.core import Floats

RECENT = 20
"""A success rate is measured over this many of the latest episodes."""
_NEIGHBOURHOOD = 0.3
"""Starts count as alike within this fraction of the standard deviation of all starts."""
_HALF_LIFE = 40
"""An outcome counts half after this many more episodes, as the policy has changed."""
_MAX_FALLBACK = 0.8
"""The candidate keeps some episodes, or it could never show that it has recovered."""


def next_tasks(
    outcomes: Mapping[str, Sequence[bool]], count: int, rng: np.random.Generator
) -> list[str]:
    """Draws tasks by the variance of their outcomes. An untried one is taken to be at 50%."""
    recent = [some[-RECENT:] for some in outcomes.values()]
    rates = np.array([(sum(some) + 1) / (len(some) + 2) for some in recent])
    weights = rates * (1 - rates)
    # Systematic sampling, so that each task's count is within one of its expected value.
    points = (rng.random() + np.arange(count)) / count * weights.sum()
    return [list(outcomes)[n] for n in weights.cumsum()[:-1].searchsorted(points, "right")]


def success_estimates(tried: Floats, outcomes: Sequence[bool], starts: Floats) -> Floats:
    """Estimates each start's success from those tried near it, oldest first. Far away it is 50%."""
    width = _NEIGHBOURHOOD**2 * np.vstack([tried, starts]).var(axis=0).sum() + 1e-12
    nearness = np.exp(-np.square(starts[:, None] - tried).sum(axis=2) / (2 * width))
    nearness *= 0.5 ** (np.arange(len(tried))[::-1] / _HALF_LIFE)
    estimates: Floats = (nearness @ np.array(outcomes, float) + 0.25) / (nearness.sum(axis=1) + 0.5)
    return estimates


def fallback_fraction(outcomes: Sequence[bool], threshold: float) -> float:
    """Returns the fraction of episodes for the current version, given the candidates' outcomes."""
    recent = outcomes[-RECENT:]
    rate = (sum(recent) + 1) / (len(recent) + 2)
    return min(2 * (1 - rate / threshold), _MAX_FALLBACK) if rate < threshold else 0.0
