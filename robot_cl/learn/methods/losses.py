"""Loss terms. A step descends on their sum."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from robot_cl.core import check_count, check_range
from robot_cl.learn.context import Draw, Training


class LossTerm(Protocol):
    def __call__(self, training: Training, draw: Draw) -> Tensor:
        """Returns one loss for each sample of the draw, or one for all."""


@dataclass
class Imitation:
    """The policy's own loss on the teacher's actions.

    Args:
        earlier: A further factor, for the samples of earlier tasks.
    """

    weight: float = 1.0
    earlier: float = 1.0

    def __post_init__(self) -> None:
        check_range("method.losses.imitation.weight", self.weight, 0, 10**6)
        check_range("method.losses.imitation.earlier", self.earlier, 0, 10**6)

    def __call__(self, training: Training, draw: Draw) -> Tensor:
        factors = self.weight * torch.where(draw.earlier, self.earlier, 1.0)
        return factors * training.policy.loss(draw.batch)


@dataclass
class DarkReplay:
    """DER (Buzzega et al., 2020): holds the outputs on kept frames to those when their task ended.

    It draws frames of its own, half a batch of them.
    """

    weight: float = 0.25

    def __post_init__(self) -> None:
        check_range("method.losses.dark.weight", self.weight, 0, 10**6)

    def begin(self, training: Training, carried: None) -> None:
        self._then = training.remembered(lambda policy, batch, seed: policy.outputs(batch, seed))

    def __call__(self, training: Training, draw: Draw) -> Tensor:
        errors = [torch.zeros(0, device=training.hardware.device)]
        for number in draw.rng.permutation(len(training.groups)).tolist():
            now = training.policy.outputs(training.batch(training.groups[number][1]), number)
            errors.append((now - self._then[number]).square().flatten(1).mean(dim=1))
            if 2 * sum(map(len, errors)) >= len(draw.rows):
                break
        return self.weight * torch.cat(errors).sum() / max(sum(map(len, errors)), 1)


@dataclass
class Consistency:
    """Holds the outputs around rehearsed samples to the parent's, if the memory has dropped frames.

    A few frames do not say what to do between them, and a precise skill needs that.

    Args:
        joint_noise: How far around, in standard deviations of each joint.
        share: Of a batch's rehearsed samples, so many are used.
    """

    weight: float = 0.5
    joint_noise: float = 0.3
    share: float = 0.5

    def __post_init__(self) -> None:
        check_range("method.losses.consistency.weight", self.weight, 0, 10**6)
        check_range("method.losses.consistency.joint_noise", self.joint_noise, 0, 10)
        check_range("method.losses.consistency.share", self.share, 0, 1)

    def begin(self, training: Training, carried: None) -> None:
        weights = training.weights().values() if self.weight and training.has_dropped else ()
        self._others = [(weight, weight.detach().clone()) for weight in weights]
        self._spread = np.array(training.policy.normalization()["joints"]["std"])

    def __call__(self, training: Training, draw: Draw) -> Tensor:
        rows = draw.rows[draw.earlier.cpu().numpy()] if self._others else draw.rows[:0]
        if not (count := math.ceil(self.share * len(rows))):
            return torch.zeros((), device=training.hardware.device)
        batch = training.batch(draw.rng.permutation(rows)[:count], draw.rng)
        noise = self.joint_noise * self._spread * draw.rng.standard_normal(batch.joints.shape)
        shift = torch.from_numpy(noise).to(batch.joints)
        # The past moves along, or the noise would look like speed.
        *past, now = (replace(each, joints=each.joints + shift) for each in (*batch.past, batch))
        batch = replace(now, past=past)
        seed = int(draw.rng.integers(1 << 31))
        with self._as_parent(), training.testing(), torch.no_grad():
            then = training.policy.outputs(batch, seed)
        return self.weight * (training.policy.outputs(batch, seed) - then).abs().mean()

    @contextlib.contextmanager
    def _as_parent(self) -> Iterator[None]:
        """A second policy would also double the frozen weights."""

        def exchange() -> None:
            for weight, other in self._others:
                weight.data, other.data = other.data, weight.data
            torch.clear_autocast_cache()  # It knows a weight by its identity, not its values.

        exchange()
        try:
            yield
        finally:
            exchange()


@dataclass
class Ewc:
    """Online EWC (Kirkpatrick et al., 2017): ties each weight to its parent's, by its importance.

    As in LIBERO, that is the mean square of the gradients of small batches, when a task ends.

    Args:
        decay: What is left of the importance for a task after each later one.
    """

    weight: float = 100.0
    decay: float = 0.9
    batches: int = 50

    def __post_init__(self) -> None:
        check_range("method.losses.ewc.weight", self.weight, 0, 10**12)
        check_range("method.losses.ewc.decay", self.decay, 0, 1)
        check_count("method.losses.ewc.batches", self.batches, 1, 10**6)

    def begin(self, training: Training, carried: dict[str, Tensor] | None) -> None:
        weights, device = training.weights(), training.hardware.device
        self._importance = {name: each.to(device) for name, each in (carried or {}).items()}
        self._ties = [
            (weights[name], weights[name].detach().clone(), importance)
            for name, importance in self._importance.items()
            if name in weights
        ]

    def __call__(self, training: Training, draw: Draw) -> Tensor:
        strain = torch.zeros((), device=training.hardware.device)
        for weight, anchor, importance in self._ties:
            strain = strain + (importance * (weight - anchor).square()).sum()
        return self.weight * strain

    def carry(self, training: Training) -> dict[str, Tensor]:
        importance = {name: self.decay * each for name, each in self._importance.items()}
        rng = np.random.default_rng(training.schedule.seed)
        for seed in range(self.batches):
            for name, gradient in training.gradient(training.new.draw(32, rng), seed).items():
                importance[name] = importance.get(name, 0) + gradient.square() / self.batches
        return importance
