"""Varies training images as a camera's mount and a room's light vary."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from robot_cl.core import Batch, Floats
from robot_cl.learn.config import AugmentConfig

DRAWS = 6
"""The number of random values that decide how one image is augmented."""
_TINT = 0.25
"""How far one colour's gain differs from the others', as a fraction of `light`."""


class Augmentation(AugmentConfig):
    """Shifts images and changes their brightness at random, within its settings' limits."""

    def __bool__(self) -> bool:
        return bool(self.shift or self.light)

    def apply(self, batch: Batch[Tensor], draws: Floats) -> Batch[Tensor]:
        """Augments each sample and its history alike, by (B, cameras, DRAWS) values in [-1, 1]."""
        images, shifts = {}, {}
        for column, (name, frames) in enumerate(batch.images.items()):
            size = frames.shape[1:3]
            pixels = np.rint(self.shift * draws[:, column, :2] * size)  # Down and right.
            images[name] = self._altered(frames, pixels, draws[:, column])
            shifts[name] = torch.from_numpy((2 * pixels / size)[:, [1, 0]]).to(batch.joints)
        past = [self.apply(each, draws) for each in batch.past]
        return replace(batch, images=images, shifts=shifts, past=past)

    def _altered(self, images: Tensor, pixels: Floats, draws: Floats) -> Tensor:
        if self.shift:
            images = _shifted(images, pixels)
        if self.light:
            gains = 1 + self.light * (draws[:, 2:3] + _TINT * draws[:, 3:])
            # A whole row of gains at once is several times faster than three at a time.
            rows = torch.from_numpy(np.tile(gains, images.shape[2]).astype(np.float32))
            lit = images.flatten(2).float().mul_(rows[:, None].to(images.device))
            images = lit.clamp_(max=255).to(torch.uint8).view(images.shape)
        return images


def _shifted(images: Tensor, pixels: Floats) -> Tensor:
    """Moves each of (B, height, width, 3) by whole pixels, repeating its edge."""
    count, height, width = images.shape[:3]
    downs, rights = pixels.astype(np.intp).T
    pad = int(np.abs(rights).max())
    lines = images.reshape(-1, 3 * width)
    padded = torch.cat([*[lines[:, :3]] * pad, lines, *[lines[:, -3:]] * pad], dim=1)
    # Copying whole lines is six times as fast as indexing pixels.
    rows = (np.arange(height) + downs[:, None]).clip(0, height - 1)
    rows += height * np.arange(count)[:, None]
    starts = torch.from_numpy(rows * padded.shape[1] + 3 * (pad + rights[:, None]))
    windows = padded.flatten().unfold(0, 3 * width, 1)
    return windows.index_select(0, starts.flatten().to(images.device)).view(images.shape)
