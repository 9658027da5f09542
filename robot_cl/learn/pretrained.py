"""The optional protocols of a large, pretrained policy."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol, Self, runtime_checkable

from torch import Tensor

from robot_cl.core import Batch, Encoding, Spec


@runtime_checkable
class Predicting(Protocol):
    """A trainable policy that can be cloned, or be given a residual."""

    def predict(self, batch: Batch[Tensor], noise_seed: int | None = None) -> Tensor:
        """Returns (B, steps, A) actions in the spec's order and units, on the CPU."""


@runtime_checkable
class Pretrained(Predicting, Protocol):
    """A trainable policy that starts from weights from elsewhere, and may train only some."""

    @property
    def is_normalized(self) -> bool:
        """Whether its weights came with a normalisation, which must then be kept."""

    @property
    def reads_instructions(self) -> bool: ...

    @classmethod
    def restore(cls, spec: Spec, tensors: Mapping[str, Tensor], **settings: Any) -> Self:
        """Builds it from what `tensors` returned, without the network or its first source."""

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

    def export(self, folder: Path, final: Path) -> list[str]:
        """Writes a LeRobot checkpoint that will move to `final`. Returns how it is not stock."""
