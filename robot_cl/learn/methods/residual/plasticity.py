"""Keeps a residual able to learn: DrM (Xu et al., 2024) and a replay ratio (Ma et al., 2024)."""

import math

import torch
from torch import Tensor, nn

from robot_cl.learn.methods.residual.policy import Residual

_DORMANT = 0.025
"""A unit is dormant below this share of its layer's mean activity."""
_MAX_DORMANT = 0.2
"""An actor needs no perturbation while at most this fraction of its units is dormant."""


@torch.no_grad()
def dormant_ratio(actor: nn.Sequential, states: Tensor) -> float:
    dormant, values = [], states
    for layer in actor:
        values = layer(values)
        if isinstance(layer, nn.ReLU):
            activity = values.mean(dim=0)
            dormant.append(activity <= _DORMANT * activity.mean())
    return float(torch.cat(dormant).float().mean())


@torch.no_grad()
def active_share(residual: Residual, states: Tensor, actions: Tensor) -> float:
    """Returns the fraction of the Q-functions' last hidden units that are active."""
    return float((residual.critics.hidden(states, actions) > 0).float().mean())


@torch.no_grad()
def shrink_and_perturb(residual: Residual, fresh: Residual, dormant: float) -> None:
    """Shrinks and perturbs: the more units are dormant, the further weights move to new ones."""
    if dormant > _MAX_DORMANT:
        for old, new in zip(residual.parameters(), fresh.parameters(), strict=True):
            old.lerp_(new.to(old.device), min(2 * dormant, 0.8))


def exploration_scale(dormant: float) -> float:
    """Returns a factor on exploration, which is near 1 if many units are dormant."""
    return 1 / (1 + math.exp(-10 * (dormant - _MAX_DORMANT)))
