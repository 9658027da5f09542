"""What the trainer needs of a policy."""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol, Self

import torch
from torch import Tensor, nn

from robot_cl.core import Batch, Image, Policy


class TrainablePolicy(Policy, Protocol):
    """A `Policy` that is also a torch module. It is built as `cls(spec, **settings)`.

    Given the same `noise`, a generative policy's loss and outputs must be the same.
    """

    @property
    def horizon(self) -> int:
        """The number of actions in a training target."""

    def resize(self, images: Image) -> Image:
        """Brings (N, height, width, 3) to the resolution at which batches hold them."""

    def fit_normalization(self, joints: Tensor, targets: Tensor) -> None:
        """Called once in a policy's life, before its first step, with (N, J) and (N, H, A)."""

    def normalization(self) -> dict[str, Any]:
        """Returns it as JSON, with at least {"joints": {"mean": [...], "std": [...]}}."""

    def loss(self, batch: Batch[Tensor], noise: Tensor | None = None) -> Tensor:
        """Returns one loss per sample."""

    def outputs(self, batch: Batch[Tensor], noise: Tensor | None = None) -> Tensor:
        """Returns what the network predicts, sample by sample."""

    def features(self, batch: Batch[Tensor]) -> dict[str, Tensor]:
        """Returns inner activations by name, sample by sample."""

    def parameters(self) -> Iterator[nn.Parameter]: ...

    def state_dict(self) -> dict[str, Tensor]: ...

    def load_state_dict(self, state_dict: Mapping[str, Tensor]) -> object: ...

    def train(self, mode: bool = True) -> Self: ...

    def to(self, device: torch.device) -> Self: ...
