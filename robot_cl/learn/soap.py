"""SOAP (Vyas et al., 2024): Adam, run in the eigenbasis of each matrix's gradient covariances.

The small policy fits markedly better with it than with AdamW in the same time. The general version
in pytorch-optimizer costs twice as much a step, which here is half of all training time.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_BETAS = (0.95, 0.99)
_COVARIANCE_DECAY = 0.95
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
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        self._step(parameter, parameter.grad, group)

    def _step(self, parameter: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        state, steps = self.state[parameter], group["steps"]
        if gradient.ndim > 1:
            gradient = gradient.flatten(1)
        if not state:
            _start(state, gradient)
            return  # Projected on a basis made from itself, a gradient is mostly rounding error.

        rotated = _rotate(state, gradient)
        state["mean"].lerp_(rotated, 1 - _BETAS[0])
        state["square"].lerp_(rotated.square(), 1 - _BETAS[1])
        update = _rotate(state, state["mean"] / state["square"].sqrt().add_(1e-8), back=True)
        unbias = (1 - _BETAS[1] ** steps) ** 0.5 / (1 - _BETAS[0] ** steps)
        parameter.mul_(1 - group["lr"] * group["weight_decay"])
        parameter.sub_(update.view_as(parameter), alpha=group["lr"] * unbias)

        if steps % 2 == 0:
            for side, covariance in state["covariances"].items():
                rows = gradient.T if side else gradient
                covariance.addmm_(rows, rows.T, beta=_COVARIANCE_DECAY, alpha=1 - _COVARIANCE_DECAY)
        if state["bases"] and (steps < 10 or steps % _BASIS_EVERY == 0):
            _refresh_bases(state)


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
