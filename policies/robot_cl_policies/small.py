"""A language-conditioned pixel policy that is small enough to train on a laptop's CPU."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from robot_cl.core import (
    Batch,
    Chunk,
    Floats,
    Image,
    InputError,
    Request,
    Spec,
    check_count,
    check_range,
)
from robot_cl_policies import language
from robot_cl_policies.aim import Aim, Sighting
from robot_cl_policies.context import Context
from robot_cl_policies.fitting import anchor, noise_scales, replan_steps
from robot_cl_policies.flow import Flow
from robot_cl_policies.images import cropped, resized
from robot_cl_policies.keypoints import PATCH, KeypointEncoder
from robot_cl_policies.normalizer import Normalizer, spans

_LANGUAGE_SIZE = 32
_MAX_OWN_SIZE = 96
_MAX_HISTORY = 16
"""As many steps as a server takes."""
_AT_REST = 0.1
"""The share of training samples that hide their motion, so that it can start from any pose."""
_DROPOUT_BEFORE = 3
"""A place in the trunk. A layer there would rename the saved weights that follow."""


class SmallPolicy(nn.Module):
    """Keypoints from each camera, joints and the instruction in; a chunk of actions out.

    A stored version lists only the settings of its day, so the defaults here never change. The
    config `flow` has those that `learn` uses.

    Args:
        image_size: Each image is resized to this many pixels square. None takes the cameras' own
            size, up to 96.
        crop: The central share of each image's height and width that is used.
        depth: The encoder's residual blocks.
        history_s: It sees how the joints have moved in this much time.
        aim: Whether it learns to find, in a wrist camera, what the hand is going to.
        flow_steps: The steps in which a chunk is sampled. With 0, it predicts the median chunk.
        horizon_s: The length of a chunk.
        replan_s: How much of a chunk is executed before the next is asked for. None takes
            0.2 s for quick demonstrations, and up to 0.4 s for slow ones.
        half_weight_s: An action this far ahead counts half in the loss, as it is seldom executed.
        dropout: Of the first hidden layer, in training.
        joint_noise: Added to the joints in training, in standard deviations. Without it, a few
            demonstrations can be told apart by their joints alone, and the cameras go unused.
    """

    anchor: Tensor
    fitted_replan: Tensor
    noise_scale: Tensor
    step_weights: Tensor
    is_small = True
    reads_instructions = True
    sees_past_images = False
    training_settings = ("dropout", "joint_noise")

    def __init__(
        self,
        spec: Spec,
        *,
        image_size: int | None = 64,
        crop: float = 1.0,
        channels: int = 32,
        keypoints: int = 16,
        depth: int = 0,
        width: int = 192,
        history_s: float = 0.0,
        aim: bool = False,
        flow_steps: int = 0,
        horizon_s: float = 0.8,
        replan_s: float | None = 0.2,
        half_weight_s: float = 0.3,
        dropout: float = 0.0,
        joint_noise: float = 0.0,
    ) -> None:
        super().__init__()
        image_size = _own_size(spec) if image_size is None else image_size
        check_count("policy.image_size", image_size, 2 * PATCH, 1024)
        check_range("policy.crop", crop, 0.1, 1)
        for key, count in (("channels", channels), ("keypoints", keypoints), ("width", width)):
            check_count(f"policy.{key}", count, 1, 4096)
        check_count("policy.depth", depth, 0, 64)
        check_range("policy.history_s", history_s, 0, 0.5)
        check_count("policy.flow_steps", flow_steps, 0, 100)
        check_range("policy.horizon_s", horizon_s, 0.001, 10)
        check_range("policy.replan_s", replan_s or 0, 0, horizon_s)
        check_range("policy.half_weight_s", half_weight_s, 0.001, 1000)
        check_range("policy.dropout", dropout, 0, 0.9)
        check_range("policy.joint_noise", joint_noise, 0, 10)
        if not isinstance(aim, bool):
            raise InputError("policy.aim must be true or false.")
        if spec.action is None:
            raise InputError("These episodes have no actions, so there is nothing to imitate.")
        self.spec = spec
        self.horizon = max(1, round(horizon_s * spec.rate_hz))
        self.history = min(1 + math.ceil(round(history_s * spec.rate_hz, 1)), _MAX_HISTORY)
        self._context = Context(spec, self.horizon, self.history, samples=bool(flow_steps))
        self._actions = spec.action.dimensions
        self._image_size, self._crop, self._given_replan_s = image_size, crop, replan_s
        self._dropout, self._joint_noise = dropout, joint_noise

        self.language = nn.Linear(language.CODE_SIZE, _LANGUAGE_SIZE)
        self.encoders = nn.ModuleList(
            KeypointEncoder(image_size, channels, keypoints, _LANGUAGE_SIZE, depth=depth)
            for _ in spec.cameras
        )
        state = len(spec.joints) * (2 if self.history > 1 else 1)
        inputs = 3 * keypoints * len(spec.cameras) + state + _LANGUAGE_SIZE
        self.trunk = nn.Sequential(
            *(nn.Linear(inputs, width), nn.LayerNorm(width), nn.SiLU()),
            *(nn.Linear(width, width), nn.SiLU()),
            *(nn.Linear(width, width), nn.SiLU()),
        )
        self.head = nn.Linear(width, self.horizon * len(self._actions))
        self.flow = Flow(width, self.head.out_features, flow_steps) if flow_steps else None
        self.aim = None
        if aim and spec.cameras and sum(value.is_gripper for value in self._actions) == 1:
            self.aim = Aim(spec, image_size, _LANGUAGE_SIZE, width)
        self.joint_scale = Normalizer(len(spec.joints))
        self.action_scale = Normalizer(self.horizon, len(self._actions))
        self.register_buffer("anchor", torch.zeros(len(spec.joints), len(self._actions)))
        # Only a policy that uses these two stores them. The second is in steps.
        self.register_buffer(
            "noise_scale", torch.ones(len(self._actions)), persistent=flow_steps > 0
        )
        self.register_buffer("fitted_replan", torch.tensor(1), persistent=replan_s is None)
        ahead_s = torch.arange(self.horizon) / spec.rate_hz
        self.register_buffer("step_weights", 0.5 ** (ahead_s / half_weight_s), persistent=False)

    @property
    def commanded_joints(self) -> Floats:
        """The (A, J) matrix of how far each joint goes for a change in each action."""
        return np.linalg.pinv(self.anchor.cpu().double().numpy())

    @property
    def can_aim(self) -> bool:
        return self.aim is not None

    @property
    def aim_camera(self) -> str | None:
        return self.aim.camera if self.aim else None

    def aim_through(self, camera: str) -> None:
        assert self.aim is not None
        self.aim.camera = camera

    @property
    def _replan_s(self) -> float:
        given = self._given_replan_s
        return int(self.fitted_replan) / self.spec.rate_hz if given is None else given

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
        codes = self._codes(each.instruction for each in requests)
        context = {key: self._tensor(array) for key, array in self._context.of(requests).items()}
        actions = self._act(images, joints, codes, context)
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
            history=self.history,
            samples=self.flow is not None,
        )
        return onnx_export.export(self, self._act, manifest, folder)

    def fit_normalization(self, joints: Tensor, targets: Tensor) -> None:
        self.anchor.copy_(anchor(self.spec, joints, targets[:, 0]))
        self.noise_scale.copy_(noise_scales(targets))
        self.fitted_replan.fill_(replan_steps(self.spec, targets))
        if self.spec.joints:
            self.joint_scale.fit(joints, 0.02 * spans(self.spec.joints))
        self.action_scale.fit(targets - self._origin(joints), 0.002 * spans(self._actions))

    def normalization(self) -> dict[str, Any]:
        scales = {"joints": self.joint_scale, "actions": self.action_scale}
        return {key: {"mean": s.mean.tolist(), "std": s.std.tolist()} for key, s in scales.items()}

    def features(self, batch: Batch[Tensor]) -> dict[str, Tensor]:
        return self._perceived(batch)[0]

    def outputs(self, batch: Batch[Tensor], noise_seed: int | None = None) -> Tensor:
        """Returns normalised chunks. A flow gives (B, draws, H, A): its guesses from noisy ones."""
        return self._outputs(self.features(batch)["trunk"], batch, noise_seed)

    def _outputs(self, trunk: Tensor, batch: Batch[Tensor], noise_seed: int | None) -> Tensor:
        chunks: Tensor = self.head(trunk)
        if self.flow is not None:
            wanted = self._scaled(batch.targets, batch.joints).flatten(1)
            chunks = self.flow.denoised(trunk, chunks, wanted, _generator(noise_seed))
        return chunks.view(*chunks.shape[:-1], self.horizon, len(self._actions))

    @torch.no_grad()
    def predict(self, batch: Batch[Tensor], noise_seed: int | None = None) -> Tensor:
        context = self._context_of(batch)
        if self.flow is not None:
            shape = len(batch.joints), self.horizon, len(self._actions)
            context["noise"] = torch.randn(shape, generator=_generator(noise_seed)).to(self.anchor)
        codes = self._codes(batch.instructions)
        return self._act(batch.images, batch.joints, codes, context).float().cpu()

    def loss(self, batch: Batch[Tensor], noise_seed: int | None = None) -> Tensor:
        wanted = self._scaled(batch.targets, batch.joints)[:, None]
        features, sighting = self._perceived(batch, warps=self.training)
        guesses = self._outputs(features["trunk"], batch, noise_seed)
        guesses = guesses.reshape(len(wanted), -1, *wanted.shape[2:])
        errors = (guesses - wanted).abs().mean(dim=(1, 3))
        loss = (errors * batch.valid * self.step_weights).sum(dim=1) / self.step_weights.sum()
        return loss if sighting is None or batch.aims is None else loss + sighting.loss(batch.aims)

    def _perceived(
        self, batch: Batch[Tensor], warps: bool = False
    ) -> tuple[dict[str, Tensor], Sighting | None]:
        codes = self._codes(batch.instructions)
        return self._features(batch.images, batch.joints, codes, self._context_of(batch), warps)

    def _context_of(self, batch: Batch[Tensor]) -> dict[str, Tensor]:
        context = {"earlier_joints": (batch.past[0] if batch.past else batch).joints}
        if self.aim_camera and self.aim_camera in batch.shifts:
            context["shift"] = batch.shifts[self.aim_camera]
        return context

    def _act(
        self,
        images: Mapping[str, Tensor],
        joints: Tensor,
        codes: Tensor,
        context: Mapping[str, Tensor],
    ) -> Tensor:
        trunk = self._features(images, joints, codes, context)[0]["trunk"]
        chunks = self.head(trunk).unflatten(-1, (self.horizon, len(self._actions)))
        if self.flow is not None:
            guide = None
            if "plan" in context:
                guide = self._scaled(context["plan"], joints), context["plan_weights"]
            chunks = self.flow.sample(trunk, chunks, self.noise_scale * context["noise"], guide)
        return self.action_scale.inverse(chunks) + self._origin(joints)

    def _codes(self, instructions: Iterable[str]) -> Tensor:
        return self._tensor(np.stack([*map(language.encode, instructions)]))

    def _features(
        self,
        images: Mapping[str, Tensor],
        joints: Tensor,
        codes: Tensor,
        context: Mapping[str, Tensor],
        warps: bool = False,
    ) -> tuple[dict[str, Tensor], Sighting | None]:
        words = self.language(codes)
        (pose, *speeds), sighting = self._state(joints, context), None
        if self.aim is not None and self.aim.camera is not None:
            sighting = self.aim(images[self.aim.camera], words, pose, context.get("shift"), warps)
        features = {
            f"keypoints/{name}": self._keypoints(encoder, images[name], words, sighting)
            for name, encoder in zip(self.spec.camera_names, self.encoders, strict=True)
        }
        keypoints = [*features.values()]
        if sighting is not None:
            # Given these too, it learns the clutter by heart, and keeps moving without looking.
            keypoints, speeds = ([x * ~sighting.in_view for x in xs] for xs in (keypoints, speeds))
        hidden = torch.cat([*keypoints, pose, *speeds, words], dim=1)
        for index, layer in enumerate(self.trunk):  # A slice would build a module in every call.
            if index == _DROPOUT_BEFORE:
                hidden = nn.functional.dropout(hidden, self._dropout, self.training)
            hidden = layer(hidden)
            if index == 0 and sighting is not None:
                hidden = hidden + sighting.embedding
        return features | {"language": words, "trunk": hidden}, sighting

    def _keypoints(
        self, encoder: nn.Module, images: Tensor, words: Tensor, sighting: Sighting | None
    ) -> Tensor:
        """Training on a CPU skips those that would go unused. Elsewhere, shapes must not vary."""
        if sighting is None or not (self.training and words.is_cpu):
            return cast("Tensor", encoder(images, words))
        rows = (~sighting.in_view[:, 0]).nonzero()[:, 0]
        points: Tensor = encoder(images[rows], words[rows])
        return points.new_zeros(len(words), points.shape[1]).index_copy(0, rows, points)

    def _state(self, joints: Tensor, context: Mapping[str, Tensor]) -> list[Tensor]:
        """Returns the joints in standard deviations, and with a history, those a second."""
        scaled = self.joint_scale(joints)
        if self.training and self._joint_noise:
            scaled = scaled + self._joint_noise * torch.randn_like(scaled)
        if self.history == 1:
            return [scaled]
        seconds = (self.history - 1) / self.spec.rate_hz
        speeds = (joints - context["earlier_joints"]) / (seconds * self.joint_scale.std)
        if self.training:
            speeds = speeds * (torch.rand(len(speeds), 1, device=speeds.device) >= _AT_REST)
        return [scaled, speeds]

    def _scaled(self, chunks: Tensor, joints: Tensor) -> Tensor:
        scaled: Tensor = self.action_scale(chunks - self._origin(joints))
        return scaled

    def _origin(self, joints: Tensor) -> Tensor:
        return (joints @ self.anchor)[:, None]

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self.anchor.device)


def _own_size(spec: Spec) -> int:
    side = max((min(camera.height, camera.width) for camera in spec.cameras), default=0)
    return min(max(side - side % PATCH, 2 * PATCH), _MAX_OWN_SIZE)


def _generator(seed: int | None) -> torch.Generator | None:
    return None if seed is None else torch.Generator().manual_seed(seed)
