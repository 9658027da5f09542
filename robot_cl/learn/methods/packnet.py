"""PackNet (Mallya and Lazebnik, 2018)."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from robot_cl.core import InputError
from robot_cl.core.settings import Fraction, between, checked
from robot_cl.learn.context import Training
from robot_cl.learn.methods.experts import Experts
from robot_cl.learn.methods.structures import FullCopy, buffers_of, cpu_copies, rewired

_FREE = 2**15 - 1
"""The owner of a weight that no task has reserved."""


@checked("method.structure")
@dataclass
class PackNet:
    """Reserves some of each matrix's free weights for a task, and copies its biases and norms."""

    prune: Fraction = 0.75
    """The fraction of the free weights that a task gives up again. It keeps the largest."""
    retrain: Annotated[float, between(0.01, 1)] = 0.5
    """The fraction of the training steps that come after the pruning."""

    @contextlib.contextmanager
    def applied(self, training: Training, inherited: Experts | None) -> Iterator[Experts]:
        experts = inherited or Experts("packnet")
        if experts.kind != "packnet" or (inherited is None and training.past.learner):
            raise InputError(
                "PackNet needs weights that earlier tasks have left free. Use it from the first "
                "task on, or choose another method."
            )
        own, weights = len(experts.changes), training.weights()
        self._masks = {}
        for name, weight in weights.items():
            if weight.ndim > 1:
                free = torch.full(weight.shape, _FREE, dtype=torch.int16)
                self._masks[name] = _Masked(weight, experts.owners.setdefault(name, free) == _FREE)
        if experts.owners.keys() - weights.keys():
            raise InputError("With PackNet, every task must train the same weights. Keep tune=.")
        with rewired(training, self._masks, keep=True):
            yield experts
        for name, mask in self._masks.items():
            experts.owners[name][mask.trained.cpu()] = own
        rest = {name: weight for name, weight in weights.items() if name not in self._masks}
        experts.changes.append(cpu_copies(rest | buffers_of(training)))
        view, experts.newest = training.feed.view, own
        for member in training.new.members:
            experts.assigned[view.selections[member].episode.labels.instruction] = own

    def focus(self, training: Training, step: int) -> Training:
        if step >= int((1 - self.retrain) * training.schedule.steps):
            for mask in self._masks.values():
                mask.prune(self.prune)
        return training


class _Masked(FullCopy):
    """Reads the trainable copy only where `trained` is set, so no optimiser can move the rest."""

    trained: Tensor
    pruned: Tensor

    def __init__(self, start: Tensor, trained: Tensor) -> None:
        super().__init__(start)
        self.register_buffer("trained", trained.to(start.device))
        self.register_buffer("pruned", torch.zeros_like(self.trained))

    def forward(self, shared: Tensor) -> Tensor:
        return torch.where(self.trained, self.own, shared * ~self.pruned)

    def prune(self, share: float) -> None:
        """Frees this fraction of the trained values, the smallest. Later calls do nothing."""
        if self.pruned.any():
            return
        sizes = self.own.detach().abs().masked_fill(~self.trained, torch.inf).flatten()
        self.pruned.view(-1)[sizes.argsort()[: int(share * self.trained.sum())]] = True
        self.trained &= ~self.pruned
