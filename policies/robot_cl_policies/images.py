"""Cropping and resizing that are the same for training and inference."""

from robot_cl.core import Image


def cropped(images: Image, share: float) -> Image:
    """Keeps the central fraction `share` of the height and width of (..., height, width, 3)."""
    height, width = images.shape[-3:-1]
    top, left = (int(length * (1 - share) / 2) for length in (height, width))
    return images[..., top : height - top, left : width - left, :]


def resized(images: Image, size: tuple[int, int]) -> Image:
    """Resizes (N, height, width, 3) to `size`, which is a height and a width."""
    if images.shape[1:3] == size:
        return images
    import torch  # Not at the top, as an ONNX export crops without it.

    pixels = torch.from_numpy(images.copy()).permute(0, 3, 1, 2)
    pixels = torch.nn.functional.interpolate(pixels, size, mode="bilinear", antialias=True)
    return pixels.permute(0, 2, 3, 1).contiguous().numpy()
