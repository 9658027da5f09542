"""SOAP (Vyas et al., 2024): Adam, run in the eigenbasis of each matrix's gradient covariances.

The small policy fits markedly better with it than with AdamW in the same time. The general version
in pytorch-optimizer costs twice as much a step, which here is half of all training time.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_BETAS = (0.95, 0.99)
_DECAY = 0.95  # Of the covariances.
_BASIS_EVERY = 20
_MAX_SIDES = (256, 1024)
"""More outputs or inputs than this keep Adam's own basis. Inputs gain the most from rotation."""


class Soap(torch.optim.Optimizer):
    """Treats a parameter as an (outputs, inputs) matrix. Vectors get plain AdamW."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay, "steps": 0})

    def step(self, closure: Any = None) -> Any:
        with torch.no_grad():
            for group in self.param_groups:
                group["steps"] += 1
                begun = []
                for parameter in group["params"]:
                    if parameter.grad is not None and self.state[parameter]:
                        begun.append(parameter)
                    elif parameter.grad is not None:
                        # Projected on a basis made from itself, a gradient is mostly rounding
                        # error. So the first makes no step.
                        _start(self.state[parameter], _gradient(parameter))
                if begun:
                    self._step(begun, group)

    def _step(self, parameters: list[Tensor], group: dict[str, Any]) -> None:
        """Updates all tensors together, because the overhead of a call exceeds its arithmetic."""
        steps, states = group["steps"], [self.state[parameter] for parameter in parameters]
        gradients = [_gradient(parameter) for parameter in parameters]
        means, squares = ([state[key] for state in states] for key in ("mean", "square"))
        rotated = list(map(_rotate, states, gradients))
        torch._foreach_lerp_(means, rotated, 1 - _BETAS[0])
        torch._foreach_mul_(squares, _BETAS[1])
        torch._foreach_addcmul_(squares, rotated, rotated, 1 - _BETAS[1])
        stds = torch._foreach_sqrt(squares)
        torch._foreach_add_(stds, 1e-8)
        updates = [
            _rotate(state, update, back=True).view_as(parameter)
            for state, update, parameter in zip(
                states, torch._foreach_div(means, stds), parameters, strict=True
            )
        ]
        unbias = (1 - _BETAS[1] ** steps) ** 0.5 / (1 - _BETAS[0] ** steps)
        torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_sub_(parameters, updates, alpha=group["lr"] * unbias)

        for state, gradient in zip(states, gradients, strict=True):
            if steps % 2 == 0:
                for side, covariance in state["covariances"].items():
                    rows = gradient.T if side else gradient
                    covariance.addmm_(rows, rows.T, beta=_DECAY, alpha=1 - _DECAY)
            if state["bases"] and (steps < 10 or steps % _BASIS_EVERY == 0):
                _refresh_bases(state)


def _gradient(parameter: Tensor) -> Tensor:
    assert parameter.grad is not None
    return parameter.grad.flatten(1) if parameter.ndim > 1 else parameter.grad


def _start(state: dict[str, Any], gradient: Tensor) -> None:
    state.update(mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
    state.update(covariances={}, bases={})
    for side, rows in enumerate((gradient, gradient.T) if gradient.ndim == 2 else ()):
        if len(rows) <= _MAX_SIDES[side]:
            covariance = state["covariances"][side] = rows @ rows.T
            # Factorised on the CPU, because MPS cannot.
            vectors = torch.linalg.eigh(covariance.cpu().double()).eigenvectors
            state["bases"][side] = vectors.flip(1).to(covariance.dtype).to(covariance.device)


def _rotate(state: dict[str, Any], matrix: Tensor, back: bool = False) -> Tensor:
    for side, basis in state["bases"].items():
        basis = basis.T if back else basis
        matrix = matrix @ basis if side else basis.T @ matrix
    return matrix


def _refresh_bases(state: dict[str, Any]) -> None:
    """One round of power iteration, with Adam's moments carried over to the new bases."""
    mean = _rotate(state, state["mean"], back=True)
    for side, basis in state["bases"].items():
        product = state["covariances"][side] @ basis
        order = (product * basis).sum(dim=0).argsort(descending=True)
        state["square"] = state["square"].index_select(side, order)
        state["bases"][side] = torch.linalg.qr(product[:, order].cpu()).Q.to(basis.device)
    state["mean"] = _rotate(state, mean)
