"""Online elastic weight consolidation, EWC (Kirkpatrick et al., 2017)."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from torch import Tensor

from robot_cl.core.settings import Fraction, between, checked
from robot_cl.learn.context import Draw, Training


@checked("method.losses.ewc")
@dataclass
class Ewc:
    """Penalises each weight's distance from its parent's, in proportion to its importance.

    As in LIBERO, that is the mean squared gradient of `batches` batches at the end of a task.
    """

    weight: Annotated[float, between(0, 10**12)]
    decay: Fraction
    """The importance for a task is multiplied by this factor after each later task."""
    batches: Annotated[int, between(1, 10**6)]

    def begin(self, training: Training, carried: dict[str, Tensor] | None) -> None:
        weights, device = training.weights(), training.hardware.device
        self._importance = {name: each.to(device) for name, each in (carried or {}).items()}
        self._anchors = [
            (weights[name], weights[name].detach().clone(), importance)
            for name, importance in self._importance.items()
            if name in weights
        ]

    def __call__(self, training: Training, draw: Draw) -> Tensor:
        penalty = torch.zeros((), device=training.hardware.device)
        for weight, anchor, importance in self._anchors:
            penalty = penalty + (importance * (weight - anchor).square()).sum()
        return self.weight * penalty

    def carry(self, training: Training) -> dict[str, Tensor]:
        importance = {name: self.decay * each for name, each in self._importance.items()}
        rng = np.random.default_rng(training.schedule.seed)
        for seed in range(self.batches):
            for name, gradient in training.gradient(training.new.draw(32, rng), seed).items():
                importance[name] = importance.get(name, 0) + gradient.square() / self.batches
        return importance
