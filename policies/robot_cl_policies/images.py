"""Resizing that is the same for training and inference."""

import torch

from robot_cl.core import Image


def resized(images: Image, size: tuple[int, int]) -> Image:
    """Brings (N, height, width, 3) to `size`, which is a height and a width."""
    if images.shape[1:3] == size:
        return images
    pixels = torch.from_numpy(images.copy()).permute(0, 3, 1, 2)
    pixels = torch.nn.functional.interpolate(pixels, size, mode="bilinear", antialias=True)
    return pixels.permute(0, 2, 3, 1).contiguous().numpy()
