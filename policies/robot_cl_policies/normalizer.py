"""Scaling that is fitted once and then travels with the weights."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from robot_cl.core import Dimension


class Normalizer(nn.Module):
    """Maps values of shape (..., *shape) to zero mean and unit std, and back."""

    mean: Tensor
    std: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("std", torch.ones(shape))

    def fit(self, values: Tensor, min_std: Tensor) -> None:
        """Fits (N, *shape) values. `min_std` protects a joint that the first task hardly moves."""
        self.mean.copy_(values.mean(dim=0))
        self.std.copy_(values.std(dim=0, correction=0).maximum(min_std))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.std

    def inverse(self, values: Tensor) -> Tensor:
        return values * self.std + self.mean


def spans(values: Sequence[Dimension]) -> Tensor:
    return torch.tensor([value.span for value in values])
