"""The loss terms of the default method. A training step minimises the sum of all terms."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Protocol

import numpy as np
import torch
from torch import Tensor

from robot_cl.core.settings import Fraction, between, checked
from robot_cl.learn.context import Draw, Training

LossWeight = Annotated[float, between(0, 10**6)]


class LossTerm(Protocol):
    def __call__(self, training: Training, draw: Draw) -> Tensor:
        """Returns a (B,) loss for the samples of the draw, or one scalar for all of them."""


@checked("method.losses.imitation")
@dataclass
class Imitation:
    """The policy's own loss on the teacher's actions."""

    weight: LossWeight = 1.0
    earlier: LossWeight = 1.0
    """A further factor for the samples of earlier tasks."""

    def __call__(self, training: Training, draw: Draw) -> Tensor:
        factors = self.weight * torch.where(draw.earlier, self.earlier, 1.0)
        return factors * training.policy.loss(draw.batch)


@checked("method.losses.consistency")
@dataclass
class Consistency:
    """Holds the outputs near replayed samples to the parent's, if the buffer has dropped frames.

    A few frames do not show what to do between them, and a precise skill needs that.
    """

    weight: LossWeight
    joint_noise: Annotated[float, between(0, 10)]
    """The noise that is added to the joints, in standard deviations of each joint."""
    share: Fraction
    """The fraction of a batch's replayed samples that this term uses."""

    def begin(self, training: Training, carried: None) -> None:
        weights = training.weights().values() if self.weight and training.has_dropped else ()
        self._parent_weights = [(weight, weight.detach().clone()) for weight in weights]
        self._std = np.array(training.policy.normalization()["joints"]["std"])

    def __call__(self, training: Training, draw: Draw) -> Tensor:
        rows = draw.rows[draw.earlier.cpu().numpy()] if self._parent_weights else draw.rows[:0]
        count = math.ceil(self.share * len(rows))
        if not count:
            return torch.zeros((), device=training.hardware.device)
        batch = training.batch(draw.rng.permutation(rows)[:count], draw.rng)
        noise = self.joint_noise * self._std * draw.rng.standard_normal(batch.joints.shape)
        shift = torch.from_numpy(noise).to(batch.joints)
        # The history gets the same shift, or the noise would look like speed.
        *past, now = (replace(each, joints=each.joints + shift) for each in (*batch.past, batch))
        batch = replace(now, past=past)
        seed = int(draw.rng.integers(1 << 31))
        with self._as_parent(), training.testing(), torch.no_grad():
            parents = training.policy.outputs(batch, seed)
        return self.weight * (training.policy.outputs(batch, seed) - parents).abs().mean()

    @contextlib.contextmanager
    def _as_parent(self) -> Iterator[None]:
        """Swaps in the parent's weights. A second policy would also copy the frozen weights."""

        def exchange() -> None:
            for weight, other in self._parent_weights:
                weight.data, other.data = other.data, weight.data
            torch.clear_autocast_cache()  # The cache is keyed by identity, not by value.

        exchange()
        try:
            yield
        finally:
            exchange()
