"""Runs any LeRobot policy's own `forward`, and recovers what it does not return."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from robot_cl.core import Encoding
from robot_cl_policies.lerobot.guidance import Guide

Inputs = dict[str, Any]
"""A batch as LeRobot's preprocessor leaves it."""


@dataclass(frozen=True)
class Pass:
    """One forward pass, sample by sample. The mean of `loss` is LeRobot's own loss."""

    loss: Tensor
    outputs: Tensor
    trunk: Tensor
    """What the last layer reads."""


class Stock:
    """Calls the policy just as LeRobot does. Subclasses add stages that can be cached."""

    def __init__(self, policy: Any) -> None:
        self._policy = policy

    def stages(self) -> dict[str, list[torch.nn.Module]]:
        """Returns the modules that decide each stage, the one that saves the most work first."""
        return {}

    def encode(
        self, stage: str, inputs: Inputs, earlier: Encoding[Tensor] | None
    ) -> Encoding[Tensor]:
        raise LookupError(f"There is no stage {stage}.")

    def run(self, inputs: Inputs, encoding: Encoding[Tensor] | None, draws: int) -> Pass:
        with _Watch() as seen:
            loss, _ = self._policy.forward(inputs)
        count = len(inputs["action"])
        if seen.errors is None or len(seen.errors) != count:
            nothing = loss.new_zeros(count, 0)
            return Pass(loss.expand(count), nothing, nothing)
        errors = seen.errors.flatten(2).mean(dim=2) * ~inputs["action_is_pad"]
        own = errors.mean(dim=1)
        # Terms of the whole batch, such as ACT's KL divergence, are shared equally.
        return Pass(own - own.mean() + loss, seen.outputs, seen.trunk)

    def predict(
        self, inputs: Inputs, encoding: Encoding[Tensor] | None, guide: Guide | None
    ) -> Tensor:
        """Predicts chunks. Only a flow policy can be given a `guide` to follow."""
        self._policy.reset()
        with guide.inside(self._policy.model) if guide else contextlib.nullcontext():
            actions: Tensor = self._policy.predict_action_chunk(inputs)
        return actions


class _Watch(TorchFunctionMode):
    """Records the elementwise loss, which most policies reduce to one number."""

    errors: Tensor | None = None
    outputs: Tensor
    trunk: Tensor

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result = function(*args, **kwargs or {})
        if function in (functional.linear, functional.conv1d):
            self.trunk = args[0]
            self._last = result.untyped_storage().data_ptr()
        elif function in (functional.l1_loss, functional.mse_loss) and result.ndim == 3:
            # Policies differ in whether the prediction comes first or second.
            first = args[0].untyped_storage().data_ptr() == self._last
            self.errors, self.outputs = result, args[0 if first else 1]
        return result
