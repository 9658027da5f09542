"""Measures a detected target's exact position and angle, from a small crop around it."""

import torch
from torch import Tensor, nn

from robot_cl_policies.warp import Warp, cell_centres, relit, sampled

FOLDS = 2, 4
"""A pen looks the same after half a turn, and a cube after a quarter."""
_SIDE, _SPAN = 32, 1 / 3
"""The crop's size in pixels, and as a fraction of the image."""
_FINE, _CHANNELS, _WIDTH = 16, 32, 64
_REACH = 0.25
"""A typical offset, where the crop is 2 wide. It keeps the outputs near 1."""


class CloseUp(nn.Module):
    """A small network on a crop. It sees too little of a scene to learn that scene by heart.

    Args:
        condition: The number of values that say what to look for.
    """

    cells: Tensor
    folds: Tensor

    def __init__(self, condition: int) -> None:
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(3, _FINE, 4, 2, 1), nn.GroupNorm(1, _FINE))
        self.film = nn.Linear(condition, _FINE)
        self.middle = nn.Sequential(
            *(nn.ReLU(), nn.Conv2d(_FINE, _CHANNELS, 3, 2, 1)),
            *(nn.ReLU(), nn.Conv2d(_CHANNELS, _CHANNELS, 3, 1, 1)),
            *(nn.ReLU(), nn.Conv2d(_CHANNELS, _CHANNELS, 3, 2, 1)),
            *(nn.ReLU(), nn.Flatten()),
        )
        self.last = nn.Sequential(
            nn.Linear(_CHANNELS * (_SIDE // 8) ** 2 + condition, _WIDTH),
            nn.ReLU(),
            nn.Linear(_WIDTH, 2 + 2 * len(FOLDS)),
        )
        self.register_buffer("cells", cell_centres(_SIDE), persistent=False)
        self.register_buffer("folds", torch.tensor(FOLDS).float(), persistent=False)

    def forward(
        self, logs: Tensor, centres: Tensor, condition: Tensor, augments: bool
    ) -> tuple[Tensor, Tensor]:
        """Looks at (B, 3, S, S) log images, around (B, 2) centres.

        Returns:
            (B, 2) offsets from the centres, and (B, 2, folds) cosines and sines of each fold
            times the angle.
        """
        if not augments:
            crops = sampled(logs, centres[:, None] + _SPAN * self.cells, _SIDE)
            offsets, bearings = self._measure(crops, condition)
            return _SPAN * offsets, bearings
        warp = Warp.random(len(logs), logs.device).around(centres, _SPAN)
        crops = sampled(logs, warp.points(self.cells), _SIDE)
        offsets, bearings = self._measure(relit(crops), condition)
        return warp.points(offsets[:, None])[:, 0] - centres, warp.bearings(bearings, self.folds)

    def _measure(self, crops: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
        features = self.first(crops - crops.mean(dim=(2, 3), keepdim=True))
        features = self.middle(features + self.film(condition)[:, :, None, None])
        outputs = self.last(torch.cat([features, condition], dim=1)).float()
        return _REACH * outputs[:, :2], outputs[:, 2:].unflatten(1, (2, -1))
