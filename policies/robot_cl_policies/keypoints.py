"""An image encoder that reports where things are."""

import torch
from torch import Tensor, nn

PATCH = 8
_PIXEL_SCALE = 32
SHARPNESS = 4
"""Multiplies the heat maps, so that they can become peaked within a short training run."""


class KeypointEncoder(nn.Module):
    """Finds `keypoints` points in an image, each as (x, y, strength), guided by the instruction.

    The instruction scales and shifts the first layer's channels (FiLM). That lets one keypoint
    follow whichever object is named, so that the layers after it are shared between tasks.

    Args:
        depth: Residual blocks that join neighbouring patches into shapes. With none, each patch
            is judged alone, mostly by its colour.
    """

    grid: Tensor

    def __init__(
        self,
        image_size: int,
        channels: int,
        keypoints: int,
        language_size: int,
        patch: int = PATCH,
        inputs: int = 3,
        depth: int = 0,
    ) -> None:
        super().__init__()
        self.patches = nn.Conv2d(inputs, channels, patch, stride=patch)
        self.film = nn.Linear(language_size, 2 * channels)
        self._depth = depth
        if depth:
            self.mix: nn.Module = nn.Sequential(*(_Block(channels) for _ in range(depth)))
        else:
            self.mix = nn.Conv2d(channels, channels, 1)
        self.heat = nn.Conv2d(channels, keypoints, 1, bias=False)
        axis = torch.linspace(-2, 2, image_size // patch)
        self.register_buffer("grid", torch.cartesian_prod(axis, axis), persistent=False)

    def forward(self, images: Tensor, language: Tensor) -> Tensor:
        """Maps uint8 (B, S, S, 3) and (B, language_size) to (B, 3 * keypoints)."""
        heat = self.heat(self.mixed(self.first_layer(images), language)).flatten(2).contiguous()
        points = (SHARPNESS * heat).softmax(dim=-1) @ self.grid
        return torch.cat([points.flatten(1), heat.max(dim=-1).values / 2], dim=1)

    def mixed(self, features: Tensor, language: Tensor) -> Tensor:
        """Maps the first layer's (B, channels, rows, columns) to what the heat maps are made of."""
        if self._depth:  # Over the whole image, which evens out its contrast.
            pixels = features.permute(0, 2, 3, 1)
            features = nn.functional.layer_norm(pixels, pixels.shape[1:]).permute(0, 3, 1, 2)
        scale, shift = self.film(language)[:, :, None, None].chunk(2, dim=1)
        features = torch.addcmul(shift, features, 1 + scale).relu_()
        mixed: Tensor = self.mix(features)
        return mixed if self._depth else mixed.relu_()

    def first_layer(self, images: Tensor) -> Tensor:
        # Scaling the few weights is far cheaper than scaling every pixel.
        pixels = images.float().sub_(128).permute(0, 3, 1, 2)
        weight = self.patches.weight / _PIXEL_SCALE
        return nn.functional.conv2d(pixels, weight, self.patches.bias, PATCH)


class _Block(nn.Module):
    """A 3×3 convolution of each channel, then a 1×1: a fifth of the time of a full 3×3."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.spatial = nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=False)
        self.across = nn.Linear(channels, channels)  # On a CPU, quicker than a convolution.

    def forward(self, features: Tensor) -> Tensor:
        change: Tensor = self.across(self.spatial(features).permute(0, 2, 3, 1))
        return features + change.relu().permute(0, 3, 1, 2)
