"""A language-conditioned pixel policy that is small enough to train on a laptop's CPU."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from robot_cl.core import Batch, Chunk, Floats, Image, InputError, Request, Spec, check_range
from robot_cl.core.settings import between, checked
from robot_cl_policies import language
from robot_cl_policies.aim import Aim, Detection
from robot_cl_policies.context import Context
from robot_cl_policies.fitting import anchor, noise_scales, replan_steps
from robot_cl_policies.flow import Flow
from robot_cl_policies.images import cropped, resized
from robot_cl_policies.keypoints import PATCH, KeypointEncoder
from robot_cl_policies.normalizer import Normalizer, spans

_LANGUAGE_SIZE = 32
_MAX_OWN_SIZE = 96
_MAX_HISTORY = 16
"""A server accepts no longer history."""
_AT_REST = 0.1
"""The fraction of training samples whose motion is hidden, so that it can start from rest."""
_Size = Annotated[int, between(1, 4096)]


@checked("policy")
class SmallPolicy(nn.Module):
    """Predicts an action chunk from each camera's keypoints, the joints and the instruction.

    A stored version lists only the settings that existed when it was made, so the defaults here
    must never change. The config `flow` has the settings that `learn` uses.

    Args:
        image_size: Images are resized to a square of this many pixels. With None, the size is the
            cameras' own, up to 96.
        crop: The central fraction of each image's height and width that is used.
        depth: The number of residual blocks in each encoder.
        history_s: The policy sees how the joints have moved in this many seconds.
        aim: Whether it learns to detect the hand's target in a wrist camera.
        flow_steps: The number of steps that sample a chunk. With 0, it predicts the median chunk.
        horizon_s: The length of a chunk, in seconds.
        replan_s: The seconds of a chunk that are executed before the next is requested. With None,
            it is 0.2 for fast demonstrations, and up to 0.4 for slow ones.
        half_weight_s: An action this far ahead counts half in the loss, as it is seldom executed.
        dropout: The dropout rate of the first hidden layer.
        joint_noise: The noise on the joints in training, in standard deviations. Without it, a few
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
        image_size: Annotated[int, between(2 * PATCH, 1024)] | None = 64,
        crop: Annotated[float, between(0.1, 1)] = 1.0,
        channels: _Size = 32,
        keypoints: _Size = 16,
        depth: Annotated[int, between(0, 64)] = 0,
        width: _Size = 192,
        history_s: Annotated[float, between(0, 0.5)] = 0.0,
        aim: bool = False,
        flow_steps: Annotated[int, between(0, 100)] = 0,
        horizon_s: Annotated[float, between(0.001, 10)] = 0.8,
        replan_s: float | None = 0.2,
        half_weight_s: Annotated[float, between(0.001, 1000)] = 0.3,
        dropout: Annotated[float, between(0, 0.9)] = 0.0,
        joint_noise: Annotated[float, between(0, 10)] = 0.0,
    ) -> None:
        super().__init__()
        image_size = _own_size(spec) if image_size is None else image_size
        check_range("policy.replan_s", replan_s or 0, 0, horizon_s)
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
        # These two are stored only by a policy that uses them. `fitted_replan` is in steps.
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
        images = {}
        for name in self.spec.camera_names:
            frames = np.stack([seen.images[name] for seen in observations])
            images[name] = self._tensor(self.resize(name, frames))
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
        """Fits the statistics to (N, J) joints and (N, H, A) chunks, in the spec's units."""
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
        """Returns normalised (B, H, A) chunks, or a flow head's (B, draws, H, A) denoised ones."""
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
        features, detection = self._perceived(batch, batch.aims)
        guesses = self._outputs(features["trunk"], batch, noise_seed)
        guesses = guesses.reshape(len(wanted), -1, *wanted.shape[2:])
        errors = (guesses - wanted).abs().mean(dim=(1, 3))
        loss = (errors * batch.valid * self.step_weights).sum(dim=1) / self.step_weights.sum()
        if detection is not None and detection.loss is not None:
            loss = loss + detection.loss
        return loss

    def _perceived(
        self, batch: Batch[Tensor], aims: Tensor | None = None
    ) -> tuple[dict[str, Tensor], Detection | None]:
        codes = self._codes(batch.instructions)
        return self._features(batch.images, batch.joints, codes, self._context_of(batch), aims)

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
        return self._tensor(np.stack([language.encode(each) for each in instructions]))

    def _features(
        self,
        images: Mapping[str, Tensor],
        joints: Tensor,
        codes: Tensor,
        context: Mapping[str, Tensor],
        aims: Tensor | None = None,
    ) -> tuple[dict[str, Tensor], Detection | None]:
        words = self.language(codes)
        (pose, *speeds), detection = self._state(joints, context), None
        if self.aim is not None and self.aim.camera is not None:
            detection = self.aim(images[self.aim.camera], words, pose, context.get("shift"), aims)
        features = {
            f"keypoints/{name}": self._keypoints(encoder, images[name], words, detection)
            for name, encoder in zip(self.spec.camera_names, self.encoders, strict=True)
        }
        keypoints = [*features.values()]
        if detection is not None:
            # With a target in view, keypoints would overfit clutter, and speeds replace looking.
            keypoints, speeds = ([x * ~detection.in_view for x in xs] for xs in (keypoints, speeds))
        hidden = torch.cat([*keypoints, pose, *speeds, words], dim=1)
        first, norm, activation, *rest = self.trunk
        hidden = first(hidden) if detection is None else first(hidden) + detection.embedding
        hidden = nn.functional.dropout(activation(norm(hidden)), self._dropout, self.training)
        for layer in rest:
            hidden = layer(hidden)
        return features | {"language": words, "trunk": hidden}, detection

    def _keypoints(
        self, encoder: nn.Module, images: Tensor, words: Tensor, detection: Detection | None
    ) -> Tensor:
        """Returns (B, 3 * keypoints). Training on a CPU skips samples with a target in view."""
        if detection is None or not (self.training and words.is_cpu):
            return cast("Tensor", encoder(images, words))
        rows = (~detection.in_view[:, 0]).nonzero()[:, 0]
        points: Tensor = encoder(images[rows], words[rows])
        return points.new_zeros(len(words), points.shape[1]).index_copy(0, rows, points)

    def _state(self, joints: Tensor, context: Mapping[str, Tensor]) -> list[Tensor]:
        """Returns the normalised (B, J) joints and, with a history, their change per second."""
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
