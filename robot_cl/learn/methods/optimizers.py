"""Update rules: how a gradient changes the weights."""

from dataclasses import dataclass
from typing import Protocol

import torch

from robot_cl.core import InputError, check_count, check_range, unknown_name
from robot_cl.learn.context import Training
from robot_cl.learn.methods.soap import Soap
from robot_cl.learn.trainable import Network

_WARM_UP_STEPS = 50
_DECAY_SHARE = 0.7


class UpdateRule(Protocol):
    def start(self, policy: Network) -> torch.optim.Optimizer:
        """Returns an optimiser. All that must survive an interruption belongs in its state."""

    def apply(self, optimizer: torch.optim.Optimizer, step: int, steps: int) -> None:
        """Takes step number `step` of `steps`, from the gradients that the parameters hold."""


@dataclass
class Descent:
    """Gradient descent whose rate warms up, stays level, then falls linearly to zero.

    Args:
        learning_rate: None takes the policy's own `learning_rate`.
        clip: The largest norm of the gradient, if any.
    """

    optimizer: str = "soap"
    learning_rate: float | None = 0.003
    weight_decay: float = 0.01
    clip: float | None = None

    def __post_init__(self) -> None:
        if self.optimizer not in ("soap", "adamw"):
            raise unknown_name("optimizer", str(self.optimizer), ("soap", "adamw"))
        if self.learning_rate is not None:
            check_range("method.update.learning_rate", self.learning_rate, 0, 1)
        check_range("method.update.weight_decay", self.weight_decay, 0, 100)
        if self.clip is not None:
            check_range("method.update.clip", self.clip, 1e-6, 10**6)

    def start(self, policy: Network) -> torch.optim.Optimizer:
        parameters = [parameter for parameter in policy.parameters() if parameter.requires_grad]
        rate = self.learning_rate
        if rate is None and (rate := getattr(policy, "learning_rate", None)) is None:
            raise InputError("This policy has no rate of its own. Set method.update.learning_rate.")
        optimizer: torch.optim.Optimizer
        if self.optimizer == "adamw":
            optimizer = torch.optim.AdamW(
                parameters, rate, (0.9, 0.99), weight_decay=self.weight_decay, fused=True
            )
        else:
            optimizer = Soap(parameters, rate, self.weight_decay)
        optimizer.param_groups[0]["peak_lr"] = rate
        return optimizer

    def apply(self, optimizer: torch.optim.Optimizer, step: int, steps: int) -> None:
        [group] = optimizer.param_groups
        share = min((step + 1) / _WARM_UP_STEPS, 1, (steps - step) / (_DECAY_SHARE * steps))
        group["lr"] = group["peak_lr"] * share
        if self.clip is not None:
            torch.nn.utils.clip_grad_norm_(group["params"], self.clip)
        optimizer.step()


@dataclass
class Averaging(Descent):
    """ZSCL's weight ensemble (Zheng et al., 2023): a task ends on the mean of its own course.

    Args:
        every: The mean is over the first weights, and those after every so many steps.
    """

    every: int = 100
    _continues = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("method.update.every", self.every, 1, 10**9)

    def begin(self, training: Training, carried: None) -> None:
        """New weights are nothing to stay near."""
        self._continues = training.past.learner is not None

    def start(self, policy: Network) -> torch.optim.Optimizer:
        optimizer = super().start(policy)
        [group] = optimizer.param_groups
        if self._continues:
            group["mean"] = [weight.detach().clone() for weight in group["params"]]
        return optimizer

    @torch.no_grad()
    def apply(self, optimizer: torch.optim.Optimizer, step: int, steps: int) -> None:
        super().apply(optimizer, step, steps)
        [group] = optimizer.param_groups
        is_last = step + 1 == steps
        if "mean" in group and (is_last or (step + 1) % self.every == 0):
            count = -(-(step + 1) // self.every) + 1
            pairs = zip(group["mean"], group["params"], strict=True)
            group["mean"] = [mean.to(now.device).lerp(now, 1 / count) for mean, now in pairs]
            for mean, now in zip(group["mean"], group["params"] if is_last else (), strict=False):
                now.copy_(mean)
