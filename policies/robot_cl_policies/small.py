"""A language-conditioned pixel policy that is small enough to train on one CPU core."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from robot_cl.core import (
    Batch,
    Chunk,
    Image,
    InputError,
    Request,
    Spec,
    check_count,
    check_range,
)
from robot_cl_policies import language
from robot_cl_policies.images import cropped, resized
from robot_cl_policies.keypoints import PATCH, KeypointEncoder
from robot_cl_policies.normalizer import Normalizer, spans

_LANGUAGE_SIZE = 32
_DROPOUT_BEFORE = 3
"""A place in the trunk. A layer there would rename the saved weights that follow."""


class SmallPolicy(nn.Module):
    """Keypoints from each camera, joints and the instruction in; a chunk of actions out.

    Args:
        image_size: Each image is resized to this many pixels square.
        crop: The central share of each image's height and width that is used.
        horizon_s: The length of a chunk.
        replan_s: How much of a chunk is executed before the next is asked for.
        half_weight_s: An action this far ahead counts half in the loss, as it is seldom executed.
        dropout: Of the first hidden layer, in training.
        joint_noise: Added to the joints in training, in standard deviations. Without it, a few
            demonstrations can be told apart by their joints alone, and the cameras go unused.
    """

    anchor: Tensor
    step_weights: Tensor
    reads_instructions = True
    training_settings = ("dropout", "joint_noise")

    def __init__(
        self,
        spec: Spec,
        *,
        image_size: int = 64,
        crop: float = 1.0,
        channels: int = 32,
        keypoints: int = 16,
        width: int = 192,
        horizon_s: float = 0.8,
        replan_s: float = 0.2,
        half_weight_s: float = 0.3,
        dropout: float = 0.0,
        joint_noise: float = 0.0,
    ) -> None:
        super().__init__()
        check_count("policy.image_size", image_size, 2 * PATCH, 1024)
        check_range("policy.crop", crop, 0.1, 1)
        for key, count in (("channels", channels), ("keypoints", keypoints), ("width", width)):
            check_count(f"policy.{key}", count, 1, 4096)
        check_range("policy.horizon_s", horizon_s, 0.001, 10)
        check_range("policy.replan_s", replan_s, 0, horizon_s)
        check_range("policy.half_weight_s", half_weight_s, 0.001, 1000)
        check_range("policy.dropout", dropout, 0, 0.9)
        check_range("policy.joint_noise", joint_noise, 0, 10)
        if spec.action is None:
            raise InputError("These episodes have no actions, so there is nothing to imitate.")
        self.spec = spec
        self.horizon = max(1, round(horizon_s * spec.rate_hz))
        self._actions = spec.action.dimensions
        self._image_size, self._crop, self._replan_s = image_size, crop, replan_s
        self._dropout, self._joint_noise = dropout, joint_noise

        self.language = nn.Linear(language.CODE_SIZE, _LANGUAGE_SIZE)
        self.encoders = nn.ModuleList(
            KeypointEncoder(image_size, channels, keypoints, _LANGUAGE_SIZE) for _ in spec.cameras
        )
        inputs = 3 * keypoints * len(spec.cameras) + len(spec.joints) + _LANGUAGE_SIZE
        self.trunk = nn.Sequential(
            *(nn.Linear(inputs, width), nn.LayerNorm(width), nn.SiLU()),
            *(nn.Linear(width, width), nn.SiLU()),
            *(nn.Linear(width, width), nn.SiLU()),
        )
        self.head = nn.Linear(width, self.horizon * len(self._actions))
        self.joint_scale = Normalizer(len(spec.joints))
        self.action_scale = Normalizer(self.horizon, len(self._actions))
        self.register_buffer("anchor", _anchor(spec))
        ahead_s = torch.arange(self.horizon) / spec.rate_hz
        self.register_buffer("step_weights", 0.5 ** (ahead_s / half_weight_s), persistent=False)

    @torch.inference_mode()
    def infer(self, requests: Sequence[Request]) -> list[Chunk]:
        observations = [request.observation for request in requests]
        images = {
            name: self._tensor(
                self.resize(name, np.stack([seen.images[name] for seen in observations]))
            )
            for name in self.spec.camera_names
        }
        joints = self._tensor(np.array([seen.joints for seen in observations], np.float32))
        actions = self._act(images, joints, self._codes(each.instruction for each in requests))
        return [
            Chunk(rows, seen.time, 1 / self.spec.rate_hz, replan_s=self._replan_s)
            for rows, seen in zip(actions.cpu().double().numpy(), observations, strict=True)
        ]

    def resize(self, camera: str, images: Image) -> Image:
        """Crops and resizes (N, height, width, 3), the same way for training and inference."""
        return resized(cropped(images, self._crop), (self._image_size, self._image_size))

    def export_onnx(self, folder: Path, version: str) -> float:
        from robot_cl_policies import onnx_export, onnx_folder

        manifest = onnx_folder.Manifest(
            version,
            self.spec,
            self.horizon,
            period_s=1 / self.spec.rate_hz,
            replan_s=self._replan_s,
            crop=self._crop,
            sizes=dict.fromkeys(self.spec.camera_names, (self._image_size, self._image_size)),
            reads_instructions=True,
        )
        return onnx_export.export(self, self._act, manifest, folder)

    def fit_normalization(self, joints: Tensor, targets: Tensor) -> None:
        self.joint_scale.fit(joints, 0.02 * spans(self.spec.joints))
        self.action_scale.fit(targets - self._origin(joints), 0.002 * spans(self._actions))

    def normalization(self) -> dict[str, Any]:
        scales = {"joints": self.joint_scale, "actions": self.action_scale}
        return {key: {"mean": s.mean.tolist(), "std": s.std.tolist()} for key, s in scales.items()}

    def features(self, batch: Batch[Tensor]) -> dict[str, Tensor]:
        return self._features(batch.images, batch.joints, self._codes(batch.instructions))

    def outputs(self, batch: Batch[Tensor], noise_seed: int | None = None) -> Tensor:
        """Returns normalised chunks. This policy is deterministic, and needs no noise."""
        return self._outputs(self.features(batch))

    @torch.no_grad()
    def predict(self, batch: Batch[Tensor], noise_seed: int | None = None) -> Tensor:
        return self._act(batch.images, batch.joints, self._codes(batch.instructions)).float().cpu()

    def loss(self, batch: Batch[Tensor], noise_seed: int | None = None) -> Tensor:
        wanted: Tensor = self.action_scale(batch.targets - self._origin(batch.joints))
        errors = (self.outputs(batch) - wanted).abs().mean(dim=2)
        return (errors * batch.valid * self.step_weights).sum(dim=1) / self.step_weights.sum()

    def _act(self, images: Mapping[str, Tensor], joints: Tensor, codes: Tensor) -> Tensor:
        outputs = self._outputs(self._features(images, joints, codes))
        return self.action_scale.inverse(outputs) + self._origin(joints)

    def _codes(self, instructions: Iterable[str]) -> Tensor:
        return self._tensor(np.stack([*map(language.encode, instructions)]))

    def _features(
        self, images: Mapping[str, Tensor], joints: Tensor, codes: Tensor
    ) -> dict[str, Tensor]:
        words = self.language(codes)
        features = {
            f"keypoints/{name}": encoder(images[name], words)
            for name, encoder in zip(self.spec.camera_names, self.encoders, strict=True)
        }
        joints = self.joint_scale(joints)
        if self.training and self._joint_noise:
            joints = joints + self._joint_noise * torch.randn_like(joints)
        hidden = torch.cat([*features.values(), joints, words], dim=1)
        for index, layer in enumerate(self.trunk):  # A slice would build a module in every call.
            if index == _DROPOUT_BEFORE:
                hidden = nn.functional.dropout(hidden, self._dropout, self.training)
            hidden = layer(hidden)
        return features | {"language": words, "trunk": hidden}

    def _outputs(self, features: Mapping[str, Tensor]) -> Tensor:
        outputs: Tensor = self.head(features["trunk"])
        return outputs.view(-1, self.horizon, len(self._actions))

    def _origin(self, joints: Tensor) -> Tensor:
        return (joints @ self.anchor)[:, None]

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self.anchor.device)


def _anchor(spec: Spec) -> Tensor:
    """Returns the (joints, actions) matrix that picks each action's origin from the joints.

    An arm joint's target is predicted as an offset from where the joint is, which is small and
    alike across the workspace. A gripper's is absolute: "closed" does not depend on what it holds.
    """
    anchor = torch.zeros(len(spec.joints), len(spec.action_names))
    if spec.action is not None and spec.action.mode == "absolute":
        for column, value in enumerate(spec.action.dimensions):
            for row, joint in enumerate(spec.joints):
                same = (joint.name, joint.unit) == (value.name, value.unit)
                anchor[row, column] = same and not value.is_gripper
    return anchor
