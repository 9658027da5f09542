"""Varies the detector's images at random, and maps its outputs back."""

from dataclasses import dataclass, replace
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
_MIXED_SHARE = 0.9
_KEPT_RADIUS = 0.15, 0.4
"""The range of the radius around the target that mixing leaves alone. An image is 2 wide."""
_MASK_SIDE, _BLOTCHES = 24, 5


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

    def around(self, centres: Tensor, span: float) -> Self:
        """Returns a warp that shows the fraction `span` of each image, around (B, 2) centres."""
        return replace(self, matrix=span * self.matrix, slide=centres[:, None])

    def points(self, warped: Tensor) -> Tensor:
        """Maps (N, 2) or (B, N, 2) to (B, N, 2)."""
        with torch.autocast(warped.device.type, enabled=False):  # bf16 would miss by a pixel.
            return warped.float() @ self.matrix.mT + self.slide

    def bearings(self, warped: Tensor, folds: Tensor) -> Tensor:
        """Maps (B, 2, F) cosines and sines of `folds` times an angle. Each fold is even."""
        cos, sin = warped[:, 0], warped[:, 1] * self.handedness[:, None]
        by = self.angle[:, None] * folds
        return torch.stack([cos * by.cos() - sin * by.sin(), sin * by.cos() + cos * by.sin()], 1)


def sampled(images: Tensor, points: Tensor, side: int) -> Tensor:
    """Returns (B, C, side, side) images of the values at (B, side², 2) points, or zero outside."""
    grid = points.view(-1, side, side, 2)
    found = nn.functional.grid_sample(images, grid, align_corners=False)
    return found.contiguous(memory_format=torch.channels_last)


def relit(logs: Tensor) -> Tensor:
    """Changes the contrast of (B, 3, S, S) log images with a mean of zero, and adds shadows."""
    contrast, shade = torch.rand(2, len(logs), 1, 1, 1, device=logs.device)
    shadows = _SHADE * shade * logs[:, 1:2].roll(1, dims=0)
    return torch.addcmul(shadows, logs, 1 + _CONTRAST * (2 * contrast - 1))


def mixed(logs: Tensor, warp: Warp, targets: Tensor, known: Tensor) -> Tensor:
    """Replaces most of each warped image by another, so that a target is seen in many scenes.

    Args:
        targets: (B, 2) points in the images before the warp, or infinity where there is none. An
            image keeps its own target, and does not get the one given for the other.
        known: (B,). An image with an unknown target is neither changed, as the policy acts on what
            is found in it, nor mixed into another, where its target would count as background.
    """
    count, device = len(logs), logs.device
    latest_known = torch.where(known, torch.arange(count, device=device), -1).cummax(dim=0).values
    others = torch.where(latest_known < 0, latest_known[-1], latest_known).roll(1)
    cells = warp.points(cell_centres(_MASK_SIDE).to(device))
    apart = (cells - targets[:, None]).norm(dim=2).view(count, 1, _MASK_SIDE, _MASK_SIDE)
    size, coin = torch.rand(2, count, 1, 1, 1, device=device)
    radius = _KEPT_RADIUS[0] + size * (_KEPT_RADIUS[1] - _KEPT_RADIUS[0])
    inside = torch.maximum(radius - apart, _KEPT_RADIUS[1] - apart[others])
    # Other regions are kept too, or the seam alone would show where the target is.
    noise = torch.randn(count, 1, _BLOTCHES, _BLOTCHES, device=device)
    blotches = 5 * nn.functional.interpolate(noise, _MASK_SIDE, mode="bilinear") - 1
    # The factors make each seam about a tenth of the image's half-width wide.
    kept = torch.maximum(10 * inside + 0.5, blotches).clamp(0, 1)
    kept = kept.maximum((coin > _MIXED_SHARE) | ~known.view_as(coin))
    kept = nn.functional.interpolate(kept, logs.shape[2:], mode="bilinear")
    return logs[others].lerp(logs, kept).contiguous(memory_format=torch.channels_last)
