"""Samplers, which choose the samples of each batch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Protocol

import numpy as np
import torch

from robot_cl.core.settings import Fraction, between, checked
from robot_cl.learn.context import Training
from robot_cl.learn.data.pool import Pool
from robot_cl.store.episode import Rows


class Sampler(Protocol):
    def draw(self, training: Training, count: int, rng: np.random.Generator) -> Rows:
        """Returns `count` sample indices. All of its randomness must come from `rng`."""


@checked("method.sampler")
@dataclass
class ExperienceReplay:
    """Draws part of each batch from the new task, and the rest equally from the earlier tasks."""

    new_share: Fraction | None = 0.5
    """The new task's fraction of a batch. With None, the new task is drawn like any other."""

    def draw(self, training: Training, count: int, rng: np.random.Generator) -> Rows:
        if self.new_share is None:
            return _equally([*training.pools.values()], count, rng)
        new = round(count * self.new_share) if training.earlier else count
        rows = training.new.draw(new, rng)
        if new == count:
            return rows
        return np.concatenate([rows, self.replay(training, rows, count - new, rng)])

    def replay(self, training: Training, new: Rows, count: int, rng: np.random.Generator) -> Rows:
        """Returns the earlier tasks' part of a batch, given the new task's."""
        return _equally([*training.earlier.values()], count, rng)


class Uniform(ExperienceReplay):
    """Replays every kept frame equally often, whatever its task."""

    def replay(self, training: Training, new: Rows, count: int, rng: np.random.Generator) -> Rows:
        return rng.choice(training.memory, count)


class Fading(ExperienceReplay):
    """Replays the oldest frames least often (Ishuov et al., 2025)."""

    def replay(self, training: Training, new: Rows, count: int, rng: np.random.Generator) -> Rows:
        newness = (np.arange(len(training.memory)) + 1) / len(training.memory)
        weights = np.tanh((math.pi * newness) ** math.e)
        return rng.choice(training.memory, count, p=weights / weights.sum())


@checked("method.sampler")
@dataclass
class AmongCandidates(ExperienceReplay):
    """The base of the samplers that score random candidates, and replay the best of them."""

    candidates: Annotated[float, between(1, 1000)] = 3
    """The number of frames that are scored for each frame that is replayed."""

    @staticmethod
    def highest(rows: Rows, scores: torch.Tensor, count: int) -> Rows:
        """Returns the `count` rows with the highest scores, repeated if there are too few."""
        return np.resize(rows[np.argsort(-scores.cpu().numpy(), kind="stable")], count)


def _equally(pools: Sequence[Pool], count: int, rng: np.random.Generator) -> Rows:
    """Draws equally from each pool. Any remainder goes to random pools, to favour none."""
    ranks = rng.permutation(len(pools))
    return np.concatenate(
        [
            pool.draw(count // len(pools) + int(rank < count % len(pools)), rng)
            for pool, rank in zip(pools, ranks, strict=True)
        ]
    )
