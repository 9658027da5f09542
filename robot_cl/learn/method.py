"""A learning method: what to keep, what to draw, loss terms and an update rule."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from robot_cl.core import Batch, check_range, unknown_name
from robot_cl.learn.keepers import Keeper
from robot_cl.learn.samplers import Sampler
from robot_cl.learn.soap import Soap
from robot_cl.learn.trainable import TrainablePolicy

LossTerm = Callable[[TrainablePolicy, Batch[Tensor]], Tensor]
"""Gives one loss per sample."""

_WARM_UP_STEPS = 50
_DECAY_SHARE = 0.7


class UpdateRule(Protocol):
    def start(self, policy: TrainablePolicy) -> torch.optim.Optimizer:
        """Returns an optimiser. All that must survive an interruption belongs in its state."""

    def apply(self, optimizer: torch.optim.Optimizer, loss: Tensor, step: int, steps: int) -> None:
        """Takes step number `step` of `steps`."""


@dataclass(frozen=True)
class Method:
    """The parts that the one trainer is handed."""

    keeper: Keeper
    sampler: Sampler
    losses: Mapping[str, LossTerm]
    update: UpdateRule
    from_scratch: bool = False
    """Whether to start from new weights, and so spend one task's steps on every task."""


@dataclass(frozen=True)
class Imitation:
    """The policy's own loss on the teacher's actions."""

    weight: float = 1.0

    def __call__(self, policy: TrainablePolicy, batch: Batch[Tensor]) -> Tensor:
        return self.weight * policy.loss(batch)


@dataclass(frozen=True)
class Descent:
    """Gradient descent whose rate warms up, stays level, then falls linearly to zero."""

    optimizer: str = "soap"
    learning_rate: float = 0.003
    weight_decay: float = 0.01

    def __post_init__(self) -> None:
        if self.optimizer not in ("soap", "adamw"):
            raise unknown_name("optimizer", str(self.optimizer), ("soap", "adamw"))
        check_range("method.update.learning_rate", self.learning_rate, 0, 1)
        check_range("method.update.weight_decay", self.weight_decay, 0, 100)

    def start(self, policy: TrainablePolicy) -> torch.optim.Optimizer:
        parameters = [parameter for parameter in policy.parameters() if parameter.requires_grad]
        if self.optimizer == "adamw":
            return torch.optim.AdamW(parameters, betas=(0.9, 0.99), weight_decay=self.weight_decay)
        return Soap(parameters, self.learning_rate, self.weight_decay)

    def apply(self, optimizer: torch.optim.Optimizer, loss: Tensor, step: int, steps: int) -> None:
        share = min((step + 1) / _WARM_UP_STEPS, 1, (steps - step) / (_DECAY_SHARE * steps))
        for group in optimizer.param_groups:
            group["lr"] = self.learning_rate * share
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
