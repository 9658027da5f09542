"""ConPET (Song et al., 2023)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor, nn

from robot_cl.core.settings import between, checked
from robot_cl.learn.context import Training
from robot_cl.learn.methods.experts import Experts
from robot_cl.learn.methods.structures import Change, Separate


@checked("method.structure")
@dataclass
class Adapters(Separate):
    """Trains a low-rank adapter on every matrix for each task."""

    rank: Annotated[int, between(1, 4096)] = 16
    kind = "conpet"

    def assign(self, training: Training, experts: Experts) -> Callable[[int], int]:
        if not experts.assigned.get(training.task):  # The first expert is the shared policy.
            experts.assigned[training.task] = len(experts.changes)
            experts.changes.append({})
        selections = training.feed.view.selections
        return lambda member: experts.assigned.get(selections[member].episode.labels.task, 0)

    def change(self, shared: Tensor, earlier: Tensor | list[Tensor] | None) -> Change:
        if shared.ndim < 2:
            return super().change(shared, earlier)
        outputs, inputs = shared.flatten(1).shape
        rank = min(self.rank, outputs, inputs)
        up, down = earlier or (torch.zeros(outputs, rank), torch.randn(rank, inputs) / inputs**0.5)
        return _LowRank(up.to(shared), down.to(shared))


class _LowRank(Change):
    def __init__(self, up: Tensor, down: Tensor) -> None:
        super().__init__()
        self.up, self.down = nn.Parameter(up.clone()), nn.Parameter(down.clone())

    def forward(self, shared: Tensor) -> Tensor:
        return shared + (self.up @ self.down).view_as(shared).to(shared.dtype)
