"""What a method's parts are given while they train."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from robot_cl.core import Batch
from robot_cl.learn.config import Schedule
from robot_cl.learn.data.loader import BatchLoader, eval_batch_size
from robot_cl.learn.data.pool import Pool
from robot_cl.learn.hardware import Hardware
from robot_cl.learn.methods.history import Past
from robot_cl.learn.trainable import TrainablePolicy
from robot_cl.store.episode import Rows


@dataclass(frozen=True)
class Training:
    """One training of one task. Samples are numbered, and an array of those numbers is `rows`."""

    policy: TrainablePolicy
    task: str
    pools: Mapping[str, Pool]
    """The new task's samples, and those that were kept of each earlier one."""
    feed: BatchLoader
    schedule: Schedule
    hardware: Hardware
    past: Past
    has_dropped: bool = False
    """Whether there is a parent, and the replay buffer has left out frames of the earlier tasks."""

    @property
    def new(self) -> Pool:
        return self.pools[self.task]

    @functools.cached_property
    def earlier(self) -> dict[str, Pool]:
        return {task: pool for task, pool in self.pools.items() if task != self.task}

    @functools.cached_property
    def memory(self) -> Rows:
        """All rows of the earlier tasks, oldest first. A first task has none."""
        rows = (self.earlier[task].rows() for task in self.past.in_order(self.earlier))
        return np.concatenate([np.empty(0, np.intp), *rows])

    @functools.cached_property
    def groups(self) -> list[tuple[str, Rows]]:
        """The replay buffer, split into small batches of one task each.

        A generative policy draws a batch's noise together. So its answers for a sample can be
        compared over time only within the same batch, and with the same seed.
        """
        rng = np.random.default_rng(self.schedule.seed)
        return [
            (task, rows)
            for task, pool in self.earlier.items()
            if task in self.past.tasks  # No version has learned a pool of distilled samples.
            for rows in self.in_parts(rng.permutation(pool.rows()))
        ]

    @torch.no_grad()
    def remembered(
        self, ask: Callable[[TrainablePolicy, Batch[Tensor], int], Tensor]
    ) -> list[Tensor]:
        """Calls `ask(policy, batch, seed)` on each of `groups`, with its task's learner."""
        learner = self.past.policy if self.past.learner else lambda task: self.policy
        last_loaded = functools.lru_cache(maxsize=1)(learner)
        with self.testing():
            return [
                ask(last_loaded(task), self.batch(rows), number)
                for number, (task, rows) in enumerate(self.groups)
            ]

    def weights(self) -> dict[str, nn.Parameter]:
        """Returns the parameters that are being trained, by name."""
        return {name: p for name, p in self.policy.named_parameters() if p.requires_grad}

    def batch(self, rows: Rows, rng: np.random.Generator | None = None) -> Batch[Tensor]:
        """Loads these samples onto the device. With `rng`, their images are augmented."""
        return self.feed.batch(rows, self.hardware.device, rng)

    def in_parts(self, rows: Rows) -> list[Rows]:
        """Cuts rows into batches that fit in memory."""
        together = eval_batch_size(self.schedule, self.hardware)
        return np.array_split(rows, -(-len(rows) // together)) if len(rows) else []

    def gradient(self, rows: Rows, noise_seed: int) -> dict[str, Tensor]:
        """Returns the gradient of the mean loss by parameter, and leaves each `.grad` as it is."""
        weights = self.weights()
        total = {name: torch.zeros_like(weight) for name, weight in weights.items()}
        with self.testing():
            for part in self.in_parts(rows):
                loss = self.policy.loss(self.batch(part), noise_seed).sum() / len(rows)
                found = torch.autograd.grad(loss, [*weights.values()], materialize_grads=True)
                for name, gradient in zip(weights, found, strict=True):
                    total[name] += gradient
        return total

    @contextlib.contextmanager
    def testing(self) -> Iterator[None]:
        """Puts the policy in eval mode, which turns dropout off, until the block ends."""
        was_training = bool(getattr(self.policy, "training", True))
        self.policy.train(False)
        try:
            yield
        finally:
            self.policy.train(was_training)


@dataclass(frozen=True)
class Draw:
    """The samples of one step, or this process's part of them."""

    rows: Rows
    batch: Batch[Tensor]
    earlier: Tensor
    """True for each sample that is not of the new task."""
    rng: np.random.Generator
