"""What to draw: how a batch is made up."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from robot_cl.core import Floats, check_range
from robot_cl.learn.context import Training
from robot_cl.learn.data.pool import Pool
from robot_cl.store.episode import Rows


class Sampler(Protocol):
    def draw(self, training: Training, count: int, rng: np.random.Generator) -> Rows:
        """Returns `count` sample numbers. All its chance must come from `rng`."""


@dataclass
class Rehearsal:
    """Gives the new task `new_share` of each batch, and the earlier tasks the rest, equally.

    With None, the new task is drawn like any other.
    """

    new_share: float | None = 0.5

    def __post_init__(self) -> None:
        check_range(
            "method.sampler.new_share", 0 if self.new_share is None else self.new_share, 0, 1
        )

    def draw(self, training: Training, count: int, rng: np.random.Generator) -> Rows:
        if self.new_share is None:
            return _equally([*training.pools.values()], count, rng)
        new = round(count * self.new_share) if training.earlier else count
        rows = training.new.draw(new, rng)
        if new == count:
            return rows
        return np.concatenate([rows, self.recall(training, rows, count - new, rng)])

    def recall(self, training: Training, new: Rows, count: int, rng: np.random.Generator) -> Rows:
        """Returns the earlier tasks' part of a batch, given the new task's."""
        return _equally([*training.earlier.values()], count, rng)


@dataclass
class Uniform(Rehearsal):
    """Recalls every kept frame equally often, whatever its task."""

    def recall(self, training: Training, new: Rows, count: int, rng: np.random.Generator) -> Rows:
        return rng.choice(training.memory, count)


@dataclass
class Fading(Rehearsal):
    """Recalls the oldest frames least (Ishuov et al., 2025)."""

    def recall(self, training: Training, new: Rows, count: int, rng: np.random.Generator) -> Rows:
        newness = (np.arange(len(training.memory)) + 1) / len(training.memory)
        weights = np.tanh((math.pi * newness) ** math.e)
        return rng.choice(training.memory, count, p=weights / weights.sum())


@dataclass
class _AmongCandidates(Rehearsal):
    candidates: float = 3
    """So many are scored for each frame that is recalled."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("method.sampler.candidates", self.candidates, 1, 1000)


@dataclass
class MostInterfered(_AmongCandidates):
    """MIR (Aljundi et al., 2019): recalls the frames that a step on the new ones would hurt most.

    Args:
        reach: The length of that trial step, as a share of the weights' own.
    """

    reach: float = 0.001

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("method.sampler.reach", self.reach, 1e-9, 1)

    def recall(self, training: Training, new: Rows, count: int, rng: np.random.Generator) -> Rows:
        size = min(round(self.candidates * count), len(training.memory))
        rows, seed = rng.choice(training.memory, size, replace=False), int(rng.integers(1 << 31))
        weights, gradient = training.weights(), training.gradient(new, seed)
        batches = [training.batch(part) for part in training.in_parts(rows)]
        with training.testing(), torch.no_grad():
            before = torch.cat([training.policy.loss(batch, seed) for batch in batches])
            saved = {name: weight.clone() for name, weight in weights.items()}
            norm = torch.nn.utils.get_total_norm
            rate = self.reach * norm(saved.values()) / norm(gradient.values()).clamp(min=1e-12)
            for name, weight in weights.items():
                weight.sub_(rate * gradient[name])
            after = torch.cat([training.policy.loss(batch, seed) for batch in batches])
            for name, weight in weights.items():
                weight.copy_(saved[name])
        return _highest(rows, (after - before).cpu().numpy(), count)


@dataclass
class MostForgotten(_AmongCandidates):
    """FAR (Nae et al., 2026): recalls the frames whose loss has risen most since their task."""

    def begin(self, training: Training, carried: None) -> None:
        self._then = training.remembered(lambda policy, batch, seed: policy.loss(batch, seed))

    def recall(self, training: Training, new: Rows, count: int, rng: np.random.Generator) -> Rows:
        if not training.groups:
            return super().recall(training, new, count, rng)
        rows, rises = list[Rows](), []
        with training.testing(), torch.no_grad():
            for number in rng.permutation(len(training.groups)).tolist():
                rows.append(training.groups[number][1])
                now = training.policy.loss(training.batch(rows[-1]), number)
                rises.append((now - self._then[number]).clamp(min=0))
                if sum(map(len, rows)) >= self.candidates * count:
                    break
        return _highest(np.concatenate(rows), torch.cat(rises).cpu().numpy(), count)


def _highest(rows: Rows, scores: Floats, count: int) -> Rows:
    """Repeats them if there are too few."""
    return np.resize(rows[np.argsort(-scores, kind="stable")], count)


def _equally(pools: Sequence[Pool], count: int, rng: np.random.Generator) -> Rows:
    """Any remainder goes to random pools, so that this is fair with more pools than samples."""
    ranks = rng.permutation(len(pools))
    return np.concatenate(
        [
            pool.draw(count // len(pools) + int(rank < count % len(pools)), rng)
            for pool, rank in zip(pools, ranks, strict=True)
        ]
    )
