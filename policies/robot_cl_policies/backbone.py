"""A pretrained vision model that stays frozen under a reward model."""

import collections
import hashlib
import importlib.util
import json
from typing import Any, Self

import torch
from torch import Tensor, nn

from robot_cl.core import InputError
from robot_cl.core.text import first_line
from robot_cl_policies.keypoints import KeypointEncoder

_KINDS = ("dinov2", "resnet")
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
"""ImageNet's statistics, which both kinds of model were trained with."""
_CACHE_BYTES = 1 << 30


class Backbone(nn.Module):
    """Maps uint8 (B, S, S, 3) to features (B, rows, rows, width).

    Training meets each frame many times, so the features of recent frames are cached.

    Attributes:
        description: The model's config as JSON, which travels with the weights.
    """

    description: Tensor

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model.requires_grad_(False).eval()
        text = bytearray(model.config.to_json_string(use_diff=False).encode())
        self.register_buffer("description", torch.frombuffer(text, dtype=torch.uint8))
        self._cache = collections.OrderedDict[bytes, Tensor]()

    @classmethod
    def published(cls, source: str) -> Self:
        transformers = _transformers()
        try:
            config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
            _check_kind(config.model_type)
            return cls(transformers.AutoModel.from_pretrained(source, use_safetensors=True))
        except (OSError, ValueError) as error:
            cause = first_line(error)
            raise InputError(
                f"Cannot load critic.encoder={source}: {cause} Give the Hub id or the folder of a "
                "model in safetensors, such as facebook/dinov2-small."
            ) from error

    @classmethod
    def described(cls, description: Tensor) -> Self:
        """Builds the model from its `description`, with random weights."""
        transformers, fields = _transformers(), json.loads(description.numpy().tobytes())
        config = transformers.AutoConfig.for_model(_check_kind(fields.pop("model_type")), **fields)
        backbone = cls(transformers.AutoModel.from_config(config, trust_remote_code=False))
        backbone.description = description
        return backbone

    def head(self, image_size: int, channels: int, keypoints: int, words: int) -> nn.Module:
        """Returns a keypoint encoder that reads these features in place of pixels."""
        blank = torch.zeros(1, image_size, image_size, 3, dtype=torch.uint8)
        rows, _, width = self._features(blank).shape[1:]
        return _Head(rows, channels, keypoints, words, patch=1, inputs=width)

    def train(self, mode: bool = True) -> Self:
        self.training = mode  # The model itself never leaves evaluation.
        self._cache.clear()
        return self

    def forward(self, images: Tensor) -> Tensor:
        if not self.training:
            return self._features(images).float()
        keys = [hashlib.blake2b(image).digest() for image in images.cpu().contiguous().numpy()]
        if new := {key: row for row, key in enumerate(keys) if key not in self._cache}:
            features = self._features(images[[*new.values()]])
            self._cache.update(zip(new, map(torch.clone, features), strict=True))
        stacked = torch.stack([self._cache[key] for key in keys])
        while len(self._cache) * stacked[0].nbytes > _CACHE_BYTES:
            self._cache.popitem(last=False)
        return stacked.float()

    @torch.no_grad()
    def _features(self, images: Tensor) -> Tensor:
        mean, std = (torch.tensor(values, device=images.device) for values in (_MEAN, _STD))
        pixels = ((images / 255 - mean) / std).permute(0, 3, 1, 2)
        hidden: Tensor = self.model(pixel_values=pixels).last_hidden_state
        if hidden.ndim == 4:
            return hidden.permute(0, 2, 3, 1).half()
        rows = images.shape[1] // self.model.config.patch_size
        patches = hidden[:, 1:]  # The first token is the class token.
        return patches.reshape(len(hidden), rows, rows, -1).half()


class _Head(KeypointEncoder):
    def first_layer(self, images: Tensor) -> Tensor:
        scaled = nn.functional.layer_norm(images, images.shape[-1:])
        features: Tensor = self.patches(scaled.permute(0, 3, 1, 2))
        return features


def _check_kind(kind: str) -> str:
    if kind not in _KINDS:
        raise InputError(f"critic.encoder must be a {' or '.join(_KINDS)} model, not {kind}.")
    return kind


def _transformers() -> Any:
    if importlib.util.find_spec("transformers") is None:
        raise InputError("A pretrained encoder needs: pip install 'robot-cl[lerobot]'")
    import transformers

    return transformers
