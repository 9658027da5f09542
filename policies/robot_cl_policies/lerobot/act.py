"""ACT, with the feature maps of its ResNet as a stage that can be cached."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from robot_cl.core import Encoding
from robot_cl_policies.lerobot.guidance import Guide
from robot_cl_policies.lerobot.passes import Inputs, Pass, Stock


class StagedAct(Stock):
    def stages(self) -> dict[str, list[nn.Module]]:
        return {"maps": [self._policy.model.backbone]} if self._policy.config.image_features else {}

    def encode(
        self, stage: str, inputs: Inputs, earlier: Encoding[Tensor] | None
    ) -> Encoding[Tensor]:
        maps = [self._map(inputs[key]) for key in self._policy.config.image_features]
        tokens = torch.cat([each.flatten(2).mT for each in maps], dim=1)
        return Encoding(stage, tokens, tokens.new_ones(tokens.shape[:2], dtype=torch.bool))

    def run(self, inputs: Inputs, encoding: Encoding[Tensor] | None, draws: int) -> Pass:
        with self._given(encoding) as maps:
            return super().run(inputs | maps, None, draws)

    def predict(
        self, inputs: Inputs, encoding: Encoding[Tensor] | None, guide: Guide | None
    ) -> Tensor:
        with self._given(encoding) as maps:
            return super().predict(inputs | maps, None, guide)

    @contextlib.contextmanager
    def _given(self, encoding: Encoding[Tensor] | None) -> Iterator[Inputs]:
        """Yields feature maps to stand in for the images, while the ResNet is out of the way."""
        if encoding is None:
            yield {}
            return
        parts = encoding.tokens.split([grid.numel() for grid in self._grids.values()], dim=1)
        maps = {
            key: part.mT.unflatten(2, grid)
            for (key, grid), part in zip(self._grids.items(), parts, strict=True)
        }
        model, backbone = self._policy.model, self._policy.model.backbone
        model.backbone = _AlreadyEncoded()
        try:
            yield maps
        finally:
            model.backbone = backbone

    @functools.cached_property
    def _grids(self) -> dict[str, torch.Size]:
        device = next(self._policy.parameters()).device
        return {
            key: self._map(torch.zeros(1, *feature.shape, device=device)).shape[2:]
            for key, feature in self._policy.config.image_features.items()
        }

    def _map(self, images: Tensor) -> Any:
        return self._policy.model.backbone(images)["feature_map"]


class _AlreadyEncoded(nn.Module):
    def forward(self, maps: Tensor) -> dict[str, Tensor]:
        return {"feature_map": maps}
