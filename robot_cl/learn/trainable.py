"""What the trainer needs of a policy, and what a large, pretrained one has in addition."""

import json
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Protocol, Self, runtime_checkable

import torch
from torch import Tensor, nn

from robot_cl.core import Batch, Encoding, Image, Policy
from robot_cl.core.abilities import history_of
from robot_cl.core.conformance import ConformanceError, check_policy


class Network(Protocol):
    """What the training loop uses of a torch module."""

    def parameters(self) -> Iterator[nn.Parameter]: ...

    def named_parameters(self) -> Iterator[tuple[str, nn.Parameter]]: ...

    def state_dict(self) -> dict[str, Tensor]: ...

    def load_state_dict(self, state_dict: Mapping[str, Tensor]) -> object: ...

    def train(self, mode: bool = True) -> Self: ...

    def to(self, device: torch.device) -> Self: ...


class TrainablePolicy(Policy, Network, Protocol):
    """A `Policy` that is also a torch module. It is built as `cls(spec, **settings)`.

    Given a `noise_seed`, a generative policy draws all its noise and flow times from that alone,
    so that two policies, or two calls, can be compared on equal terms.

    `robot_cl.core.abilities` and `robot_cl.learn.abilities` list what else it may have.
    """

    @property
    def horizon(self) -> int:
        """The number of actions in a training target."""

    def resize(self, camera: str, images: Image) -> Image:
        """Brings (N, height, width, 3) to the resolution at which batches hold them."""

    def fit_normalization(self, joints: Tensor, targets: Tensor) -> None:
        """Called once in a policy's life, before its first step, with (N, J) and (N, H, A)."""

    def normalization(self) -> dict[str, Any]:
        """Returns it as JSON, with at least {"joints": {"mean": [...], "std": [...]}}."""

    def loss(self, batch: Batch[Tensor], noise_seed: int | None = None) -> Tensor:
        """Returns one loss per sample."""

    def outputs(self, batch: Batch[Tensor], noise_seed: int | None = None) -> Tensor:
        """Returns what the network predicts, sample by sample."""

    def features(self, batch: Batch[Tensor]) -> dict[str, Tensor]:
        """Returns inner activations by name, sample by sample."""


@runtime_checkable
class Predicting(Protocol):
    """A trainable policy that can be cloned, or be given a residual."""

    def predict(self, batch: Batch[Tensor], noise_seed: int | None = None) -> Tensor:
        """Returns (B, steps, A) actions in the spec's order and units, on the CPU."""


@runtime_checkable
class Pretrained(Predicting, Protocol):
    """A trainable policy that starts from weights from elsewhere, and may train only some.

    It also has the abilities `MayReadInstructions`, `RestoresItself` and `ExportsCheckpoint`.
    """

    @property
    def is_normalized(self) -> bool:
        """Whether its weights came with a normalisation, which must then be kept."""

    def tensors(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Returns all of its tensors: those that the last tuning trained, and the frozen ones."""

    def check_joints(self, joints: Tensor) -> None:
        """Refuses (N, J) readings that cannot be in the units that it was normalised for."""

    def tuning(
        self, tune: str | None, *, lora_rank: int, draws: int, checkpointing: bool
    ) -> AbstractContextManager[None]:
        """Makes the chosen weights trainable. On leaving, any adapter is merged into them."""

    def frozen_stages(self) -> list[str]:
        """Names the stages that tuning will not change, the one that saves the most work first.

        The last does not depend on the instruction, and the others can start from it.
        """

    def stage_digests(self) -> dict[str, str]:
        """Gives each of those a digest of the weights and preprocessing that decide its output."""

    def encode(self, stage: str, batch: Batch[Tensor]) -> Encoding[Tensor]:
        """Runs a frozen stage. The number of tokens may depend on the instruction alone."""


def check_trainable(policy: TrainablePolicy) -> None:
    """Raises `ConformanceError` unless the policy keeps this protocol. It refits normalisation."""
    spec, count = policy.spec, 4
    generator = torch.Generator().manual_seed(0)
    shape = (count, policy.horizon, len(spec.action_names))
    frames = {
        camera.name: torch.randint(
            256, (count, camera.height, camera.width, 3), generator=generator
        )
        for camera in spec.cameras
    }
    batch = Batch(
        images={n: torch.from_numpy(policy.resize(n, x.byte().numpy())) for n, x in frames.items()},
        joints=torch.rand(count, len(spec.joints), generator=generator),
        instructions=[f"task number {index}" for index in range(count)],
        targets=torch.rand(shape, generator=generator),
        valid=torch.ones(shape[:2], dtype=torch.bool),
    )
    before = replace(batch, targets=batch.targets[:, :1], valid=batch.valid[:, :1])
    batch = replace(batch, past=[before] * (history_of(policy)[0] - 1))
    policy.fit_normalization(batch.joints, batch.targets)
    loss = policy.train(False).loss(batch, 0)
    per_sample = [policy.outputs(batch, 0), *policy.features(batch).values()]
    scale = json.loads(json.dumps(policy.normalization())).get("joints", {})
    promises = {
        "loss() must give one finite value a sample": loss.shape == (count,)
        and loss.isfinite().all(),
        "loss() must have a gradient": loss.requires_grad,
        "an equal noise seed must give an equal loss": loss.equal(policy.loss(batch, 0)),
        "outputs and features need one row a sample": all(len(x) == count for x in per_sample),
        "normalization() needs each joint's mean and std": all(
            len(scale.get(key, ())) == len(spec.joints) for key in ("mean", "std")
        ),
    }
    for promise, kept in promises.items():
        if not kept:
            raise ConformanceError(promise)
    check_policy(policy)
