"""The weight averaging of ZSCL (Zheng et al., 2023)."""

import math
from dataclasses import dataclass
from typing import Annotated

import torch

from robot_cl.core.settings import between, checked
from robot_cl.learn.context import Training
from robot_cl.learn.methods.optimizers import Descent
from robot_cl.learn.trainable import Network


@checked("method.update")
@dataclass
class Averaging(Descent):
    """Ends a task on the mean of the weights over its training, unless they started at random."""

    every: Annotated[int, between(1, 10**9)] = 100
    """The mean includes the initial weights, and the weights after each this many steps."""
    _has_parent = True

    def begin(self, training: Training, carried: None) -> None:
        self._has_parent = training.past.learner is not None

    def start(self, policy: Network) -> torch.optim.Optimizer:
        optimizer = super().start(policy)
        [group] = optimizer.param_groups
        if self._has_parent:
            group["mean"] = [weight.detach().clone() for weight in group["params"]]
        return optimizer

    @torch.no_grad()
    def apply(self, optimizer: torch.optim.Optimizer, step: int, steps: int) -> None:
        super().apply(optimizer, step, steps)
        [group] = optimizer.param_groups
        is_last = step + 1 == steps
        if "mean" in group and (is_last or (step + 1) % self.every == 0):
            count = math.ceil((step + 1) / self.every) + 1
            pairs = zip(group["mean"], group["params"], strict=True)
            group["mean"] = [mean.to(now.device).lerp(now, 1 / count) for mean, now in pairs]
            if is_last:
                torch._foreach_copy_(group["params"], group["mean"])
