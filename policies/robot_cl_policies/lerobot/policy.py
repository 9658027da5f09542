"""The adapter that makes any LeRobot policy a trainable policy."""

import contextlib
import dataclasses
import hashlib
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from robot_cl.core import (
    Batch,
    Chunk,
    Encoding,
    Image,
    InputError,
    Observation,
    Request,
    Spec,
    unknown_name,
)
from robot_cl_policies.images import resized
from robot_cl_policies.lerobot import files as model_files
from robot_cl_policies.lerobot import guidance, starting
from robot_cl_policies.lerobot import model as models
from robot_cl_policies.lerobot.act import StagedAct
from robot_cl_policies.lerobot.export import write_checkpoint
from robot_cl_policies.lerobot.passes import Inputs, Pass, Stock
from robot_cl_policies.lerobot.processors import ACTION, STATE
from robot_cl_policies.lerobot.smolvla import StagedSmolVLA
from robot_cl_policies.lerobot.starting import NOTES, NOTES_VERSION, Settings, Start
from robot_cl_policies.lerobot.tuning import recomputing, tuned
from robot_cl_policies.lerobot.wiring import Columns, Wiring, seen_by
from robot_cl_policies.normalizer import spans
from robot_cl_policies.overlap import Overlap, overlap, padded

_FILES = "files/"
"""Begins the names of the tensors that hold a model's small files."""
_OTHER_UNITS = 12
"""Readings this many times larger or smaller than a checkpoint's are not in its units."""


class LeRobotPolicy(nn.Module):
    """Wraps LeRobot's own model and processors, and converts a robot's names and units for them.

    The config policy/lerobot.yaml describes the settings.

    Attributes:
        model: The LeRobot policy.
    """

    def __init__(self, spec: Spec, **settings: Any) -> None:
        super().__init__()
        known = [field.name for field in dataclasses.fields(Settings)]
        if unknown := settings.keys() - known:
            raise unknown_name("key of policy", min(unknown), known)
        self._attach(spec, starting.start(spec, Settings(**settings)))

    @classmethod
    def restore(cls, spec: Spec, tensors: Mapping[str, Tensor], **settings: Any) -> Self:
        files = {
            key.removeprefix(_FILES): value.numpy().tobytes()
            for key, value in tensors.items()
            if key.startswith(_FILES)
        }
        weights = {key: value for key, value in tensors.items() if not key.startswith(_FILES)}
        notes = starting.read_notes(files)
        config = models.parse_config(model_files.read_json(files, models.CONFIG, ["type"]))
        model = models.load(config, files, weights, notes["vision_layers"])
        sizes = {name: (height, width) for name, (height, width) in notes["sizes"].items()}
        self = cls.__new__(cls)
        nn.Module.__init__(self)
        wiring, replan_s = Wiring(**notes["wiring"]), notes.get("replan_s")
        self._attach(spec, Start(model, wiring, sizes, notes["vision_layers"], replan_s))
        return self

    def _attach(self, spec: Spec, start: Start) -> None:
        self.model = start.model.policy
        self._start, self._processors = start, start.model.processors
        self.spec = spec = seen_by(spec, start.wiring)
        assert spec.action is not None
        self._joints = Columns(spec.joints, start.wiring.joints)
        self._actions = Columns(spec.action.dimensions, start.wiring.actions)
        self.source_digest = start.source_digest

        config = self.model.config
        self.history = len(config.observation_delta_indices or [0])
        self.horizon = sum(offset >= 0 for offset in config.action_delta_indices)
        self._past_actions = len(config.action_delta_indices) - self.horizon
        self.learning_rate = config.get_optimizer_preset().lr
        self._draws, self._frozen = 1, {name for name, _ in self.model.named_parameters()}
        self._replan_s = start.replan_s
        # Diffusion Policy returns only `n_action_steps`, and must be asked before they run out.
        if (
            not self._replan_s
            and config.type != "diffusion"
            and config.n_action_steps < self.horizon
        ):
            self._replan_s = config.n_action_steps / spec.rate_hz
        stock = config.type == "smolvla" and config.adapt_to_pi_aloha
        staged: Any = {"smolvla": StagedSmolVLA, "act": StagedAct}.get(config.type, Stock)
        self._runner: Stock = (Stock if stock else staged)(self.model)
        self._guidance = guidance.settings_for(config)

    @property
    def is_normalized(self) -> bool:
        return self._processors.is_fitted

    @property
    def reads_instructions(self) -> bool:
        return self._start.model.tokenizer is not None

    @property
    def understands_language(self) -> bool:
        return self.reads_instructions

    def infer(self, requests: Sequence[Request]) -> list[Chunk]:
        period = 1 / self.spec.rate_hz
        instructions = [request.instruction for request in requests]
        *past, now = (
            self._batch([request.seen(ago * period) for request in requests], instructions)
            for ago in reversed(range(self.history))
        )
        # The same situation gets the same noise, so that rollouts can be repeated.
        time = repr(requests[0].observation.time).encode()
        seed = zlib.crc32(now.joints.numpy().tobytes() + time)
        overlaps = [
            overlap(request, period, self.horizon) if self._guidance else None
            for request in requests
        ]
        actions = self.predict(dataclasses.replace(now, past=past), seed, overlaps).double().numpy()
        return [
            Chunk(rows, request.observation.time, period, replan_s=self._replan_s)
            for rows, request in zip(actions, requests, strict=True)
        ]

    @torch.no_grad()
    def predict(
        self,
        batch: Batch[Tensor],
        noise_seed: int | None = None,
        overlaps: Sequence[Overlap | None] = (),
    ) -> Tensor:
        """Returns (B, steps, A) actions in the spec's order and units, on the CPU."""
        with self._seeded(noise_seed):
            if any(overlaps):
                actions = self._guided(batch, overlaps)
            else:
                inputs = self._inputs(batch, with_actions=False)
                actions = self._runner.predict(inputs, batch.encoding, None)
        return self._actions.to_spec(self._processors.after(actions.float()))

    def resize(self, camera: str, images: Image) -> Image:
        return resized(images, self._start.sizes[camera])

    def fit_normalization(self, joints: Tensor, targets: Tensor) -> None:
        assert self.spec.action is not None
        min_stds = 0.02 * spans(self.spec.joints), 0.002 * spans(self.spec.action.dimensions)
        in_model = self._joints.to_model(joints), self._actions.to_model(targets)
        self._processors.fit(self.model.config, *in_model, min_stds)

    def normalization(self) -> dict[str, Any]:
        found: dict[str, Any] = {"wiring": dataclasses.asdict(self._start.wiring)}
        for name, key, columns in (
            ("joints", STATE, self._joints),
            ("actions", ACTION, self._actions),
        ):
            mean, std = _mean_and_std(self._processors.statistics[key])
            found[name] = {
                "mean": columns.to_spec(mean).tolist(),
                "std": columns.std_to_spec(std).tolist(),
            }
        return found

    def check_joints(self, joints: Tensor) -> None:
        mean, std = _mean_and_std(self._processors.statistics[STATE])
        theirs = float(torch.hypot(mean, std).norm())
        ours = float(self._joints.to_model(joints).square().mean(dim=0).sqrt().norm())
        if not theirs / _OTHER_UNITS < ours < theirs * _OTHER_UNITS:
            units = ", ".join(dict.fromkeys(self._start.wiring.joints.values()))
            raise InputError(
                f"The checkpoint's units are unknown, and are not {units}: its joint readings are "
                f"about {theirs:.3g} in size, and the episodes' {ours:.3g}. Say what it was "
                "trained in, with policy.units=deg or one for each joint, such as "
                "policy.units=[deg,deg,deg,deg,deg,percent]."
            )

    def loss(self, batch: Batch[Tensor], noise_seed: int | None = None) -> Tensor:
        return self._run(batch, noise_seed).loss

    def outputs(self, batch: Batch[Tensor], noise_seed: int | None = None) -> Tensor:
        """Returns what the loss is taken of: normalised actions, or a velocity or noise."""
        return self._run(batch, noise_seed).outputs

    def features(self, batch: Batch[Tensor]) -> dict[str, Tensor]:
        return {"trunk": self._run(batch, 0).trunk}

    @contextlib.contextmanager
    def tuning(
        self, tune: str | None, *, lora_rank: int, draws: int, checkpointing: bool
    ) -> Iterator[None]:
        if tune == "lora" and not self.is_normalized and self.source_digest is None:
            raise InputError(
                "tune=lora adapts trained weights, and this action expert is new. Give "
                "checkpoint=, or learn the first task without tune=lora."
            )
        if draws > 1 and not isinstance(self._runner, StagedSmolVLA):
            raise InputError("train.draws is only for SmolVLA.")
        with (
            tuned(self.model, tune, lora_rank) as self._frozen,
            recomputing(self.model) if checkpointing else contextlib.nullcontext(),
        ):
            self._draws = draws
            try:
                yield
            finally:
                self._draws = 1

    def frozen_stages(self) -> list[str]:
        return [
            stage
            for stage, modules in self._runner.stages().items()
            if not any(weight.requires_grad for module in modules for weight in module.parameters())
        ]

    def stage_digests(self) -> dict[str, str]:
        # Only part of the config counts: the chunk length, say, does not change an encoding.
        config, files = self.model.config, self._start.model.files()
        shaping = ("resize_imgs_with_padding", "add_image_special_tokens", "empty_cameras")
        decided_by = [
            [self._start.wiring, self._start.sizes],
            [list(config.image_features), *(getattr(config, key, None) for key in shaping)],
            sorted((name, data) for name, data in files.items() if name != models.CONFIG),
        ]
        digest = hashlib.sha256(repr(decided_by).encode())
        modules, digests, hashed = self._runner.stages(), {}, set[int]()
        for stage in reversed(self.frozen_stages()):
            for module in modules[stage]:
                if id(module) not in hashed:
                    hashed.add(id(module))
                    for tensor in module.state_dict().values():
                        digest.update(tensor.cpu().contiguous().numpy())
            digests[stage] = digest.hexdigest()
        return dict(reversed(digests.items()))

    def encode(self, stage: str, batch: Batch[Tensor]) -> Encoding[Tensor]:
        return self._runner.encode(stage, self._inputs(batch, with_actions=False), batch.encoding)

    def tensors(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        files = self._start.model.files() | {NOTES: self._notes()}
        tensors = self.model.state_dict() | {
            _FILES + name: torch.from_numpy(np.frombuffer(data, np.uint8).copy())
            for name, data in files.items()
        }
        frozen = {
            key: value
            for key, value in tensors.items()
            if key in self._frozen or key.startswith(f"{_FILES}{models.BACKBONE}/")
        }
        return {key: value for key, value in tensors.items() if key not in frozen}, frozen

    def export(self, folder: Path, final: Path) -> list[str]:
        return write_checkpoint(self._start, self.spec, self._notes(), folder, final)

    def export_onnx(self, folder: Path, version: str) -> float:
        from robot_cl_policies import onnx_export, onnx_folder

        if (kind := self.model.config.type) != "act":
            raise InputError(
                f"{version} is a {kind} policy, and only our own and ACT export to ONNX. "
                "Run `robot-cl serve` on a machine with torch, or learn with policy=flow or act."
            )
        manifest = onnx_folder.Manifest(
            version,
            self.spec,
            self.horizon,
            period_s=1 / self.spec.rate_hz,
            replan_s=self._replan_s,
            crop=1.0,
            sizes=self._start.sizes,
            reads_instructions=False,
        )

        def act(images: Mapping[str, Tensor], joints: Tensor, *_: object) -> Tensor:
            return self.predict(Batch(images, joints, [], torch.empty(0), torch.empty(0)))

        return onnx_export.export(self, act, manifest, folder)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d) and not module.weight.requires_grad:
                module.eval()  # Otherwise a frozen encoder's statistics would change.
        return self

    def to(self, device: torch.device) -> Self:  # type: ignore[override]
        self._processors.to(device)
        return super().to(device)

    def _notes(self) -> bytes:
        start = self._start
        return model_files.as_json(
            {
                "format_version": NOTES_VERSION,
                "wiring": dataclasses.asdict(start.wiring),
                "sizes": start.sizes,
                "rate_hz": self.spec.rate_hz,
                "replan_s": start.replan_s,
                "vision_layers": start.vision_layers,
            }
        )

    def _run(self, batch: Batch[Tensor], noise_seed: int | None) -> Pass:
        with self._seeded(noise_seed):
            return self._runner.run(self._inputs(batch), batch.encoding, self._draws)

    def _guided(self, batch: Batch[Tensor], overlaps: Sequence[Overlap | None]) -> Tensor:
        """Predicts chunks that follow the old plans, preprocessed like training targets."""
        plans = torch.from_numpy(padded(overlaps, self.horizon, len(self.spec.action_names)))
        valid = torch.ones(plans.shape[:2], dtype=torch.bool)
        inputs = self._inputs(dataclasses.replace(batch, targets=plans, valid=valid))
        targets = inputs.pop(ACTION)
        if getattr(self.model.config, "adapt_to_pi_aloha", False):
            targets = self.model._pi_aloha_encode_actions_inv(targets)
        guide = guidance.Guide(self._guidance, overlaps, targets)
        return self._runner.predict(inputs, batch.encoding, guide)

    def _inputs(self, batch: Batch[Tensor], with_actions: bool = True) -> Inputs:
        def over_time(values: list[Tensor]) -> Tensor:
            stacks = self.history > 1 or self.model.config.type == "diffusion"
            return torch.stack(values, dim=1) if stacks else values[-1]

        moments = [*batch.past, batch]
        inputs: Inputs = {"task": list(batch.instructions)}
        inputs[STATE] = self._joints.to_model(over_time([each.joints for each in moments]))
        if batch.encoding is None:
            for key, name in self._start.wiring.cameras.items():
                inputs[key] = over_time([x.images[name] for x in moments]).movedim(-1, -3) / 255
        if with_actions:
            moments = moments[-1 - self._past_actions :]
            targets = torch.cat([each.targets for each in moments], dim=1)
            inputs[ACTION] = self._actions.to_model(targets)
            inputs["action_is_pad"] = ~torch.cat([each.valid for each in moments], dim=1)
        has_words = batch.encoding is not None and batch.encoding.stage != "vision"
        with self._processors.without_words() if has_words else contextlib.nullcontext():
            return dict(self._processors.before(inputs))

    def _batch(self, observations: Sequence[Observation], instructions: list[str]) -> Batch[Tensor]:
        images = {}
        for name in self.spec.camera_names:
            frames = np.stack([seen.images[name] for seen in observations])
            images[name] = torch.from_numpy(self.resize(name, frames))
        joints = torch.from_numpy(np.array([seen.joints for seen in observations], np.float32))
        return Batch(images, joints, instructions, torch.empty(0), torch.empty(0))

    @contextlib.contextmanager
    def _seeded(self, seed: int | None) -> Iterator[None]:
        device = next(self.parameters()).device
        devices = [device] if device.type == "cuda" else []
        with torch.random.fork_rng(devices, enabled=seed is not None):
            if seed is not None:
                (torch.default_generator if device.type == "cpu" else torch).manual_seed(seed)
            yield


def _mean_and_std(statistics: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    if "mean" in statistics and "std" in statistics:
        return statistics["mean"], statistics["std"].clamp(min=1e-6)
    keys = ("min", "max") if "min" in statistics else ("q01", "q99")
    low, high = (statistics[key] for key in keys)
    return (low + high) / 2, ((high - low) / 4).clamp(min=1e-6)
