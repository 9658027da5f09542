"""The protocol of a reward model."""

from typing import Protocol

from torch import Tensor

from robot_cl.core import Batch, Image, Spec
from robot_cl.learn.trainable import Network


class Critic(Network, Protocol):
    """A reward model. It is built as `cls(spec, **settings)`, from a spec without actions."""

    @property
    def spec(self) -> Spec: ...

    def resize(self, camera: str, images: Image) -> Image: ...

    def fit_normalization(self, joints: Tensor) -> None: ...

    def embed(self, batch: Batch[Tensor]) -> Tensor:
        """Returns one row for each observation and its instruction."""

    def progress(self, first: Tensor, second: Tensor) -> Tensor:
        """Returns the signed share of what was left at each `first` that is done at `second`."""

    def done(self, embedded: Tensor) -> Tensor:
        """Returns the logit of the task being done, for each row of `embedded`."""
