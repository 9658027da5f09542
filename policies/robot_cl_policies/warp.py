"""Warps the detector's images at random, and maps its outputs back."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

_TURN_RAD = 0.8
_LOG_SPAN = -0.15, 0.25
"""The logarithm of how much more of the scene is in the picture."""
_SLIDE = 0.1
_CONTRAST = 0.3
_SHADE = 0.4
"""How strongly another image's brightness is laid over each, like shadows."""


def cell_centres(count: int) -> Tensor:
    """Returns (count², 2) x and y of a square's cells, row by row, between -1 and 1."""
    axis = (2 * torch.arange(count) + 1) / count - 1
    return torch.cartesian_prod(axis, axis).flip(1)


@dataclass(frozen=True)
class Warp:
    """For each of B images, a map from the warped image's coordinates to the original's."""

    matrix: Tensor
    """(B, 2, 2): mirrors, turns and scales."""
    slide: Tensor
    """(B, 1, 2)."""
    angle: Tensor
    handedness: Tensor
    """1, or -1 for a mirror image."""

    @classmethod
    def random(cls, count: int, device: torch.device) -> Self:
        turn, span, mirror, *slide = torch.rand(5, count, device=device)
        angle, handedness = _TURN_RAD * (2 * turn - 1), torch.where(mirror < 0.5, -1.0, 1.0)
        scale = (_LOG_SPAN[0] + span * (_LOG_SPAN[1] - _LOG_SPAN[0])).exp()
        cos, sin = scale * angle.cos(), scale * angle.sin()
        matrix = torch.stack([cos * handedness, -sin, sin * handedness, cos], dim=1).view(-1, 2, 2)
        return cls(matrix, _SLIDE * (2 * torch.stack(slide, dim=1)[:, None] - 1), angle, handedness)

    def images(self, logs: Tensor) -> Tensor:
        """Takes and returns (B, 3, S, S) logarithms of brightness, with a mean of zero."""
        grid = self.points(cell_centres(logs.shape[2]).to(logs)).view(-1, *logs.shape[2:], 2)
        contrast, shade = torch.rand(2, len(logs), 1, 1, 1, device=logs.device)
        shadows = _SHADE * shade * logs[:, 1:2].roll(1, dims=0)
        warped = nn.functional.grid_sample(logs, grid, align_corners=False)
        warped = torch.addcmul(shadows, warped, 1 + _CONTRAST * (2 * contrast - 1))
        return warped.contiguous(memory_format=torch.channels_last)

    def points(self, warped: Tensor) -> Tensor:
        """Maps (N, 2) to (B, N, 2)."""
        with torch.autocast(warped.device.type, enabled=False):  # bf16 would miss by a pixel.
            return warped @ self.matrix.mT + self.slide

    def bearings(self, warped: Tensor, folds: Tensor) -> Tensor:
        """Maps (B, N, 2, F) cosines and sines of `folds` times an angle. Each fold is even."""
        cos, sin = warped[:, :, 0], warped[:, :, 1] * self.handedness[:, None, None]
        by = self.angle[:, None, None] * folds
        return torch.stack([cos * by.cos() - sin * by.sin(), sin * by.cos() + cos * by.sin()], 2)
