"""Update rules, which turn gradients into changes of the weights."""

from dataclasses import dataclass
from typing import Annotated, Literal, Protocol

import torch

from robot_cl.core import InputError
from robot_cl.core.settings import Fraction, between, checked
from robot_cl.learn.abilities import learning_rate_of
from robot_cl.learn.methods.soap import Soap
from robot_cl.learn.trainable import Network

_WARM_UP_STEPS = 50
_DECAY_SHARE = 0.7


class UpdateRule(Protocol):
    def start(self, policy: Network) -> torch.optim.Optimizer:
        """Returns an optimiser. Its state must hold all that has to survive an interruption."""

    def apply(self, optimizer: torch.optim.Optimizer, step: int, steps: int) -> None:
        """Takes step number `step` of `steps`, from the gradients that the parameters hold."""


@checked("method.update")
@dataclass
class Descent:
    """Gradient descent with a learning rate that warms up, stays level, then falls to zero."""

    optimizer: Literal["soap", "adamw"] = "soap"
    learning_rate: Fraction | None = 0.003
    """The peak learning rate. With None, the policy's own `learning_rate` is used."""
    weight_decay: Annotated[float, between(0, 100)] = 0.01
    clip: Annotated[float, between(1e-6, 10**6)] | None = None
    """The maximum norm of the gradient. With None, gradients are not clipped."""

    def start(self, policy: Network) -> torch.optim.Optimizer:
        parameters = [parameter for parameter in policy.parameters() if parameter.requires_grad]
        rate = learning_rate_of(policy) if self.learning_rate is None else self.learning_rate
        if rate is None:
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
