"""One stored episode: what is fixed about it, its labels, and access to its arrays."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import JOINTS, Spec
from robot_cl.store.arrays import METADATA, read_chunks
from robot_cl.store.files import DamagedError


def sensor_path(sensor: str) -> str:
    """Returns a sensor's group. Its name is percent-encoded, as it may be a ROS topic."""
    encoded = quote(sensor, safe="")
    if encoded.startswith((".", "_")) or encoded == METADATA:  # Names that zarr reserves.
        encoded = f"%{ord(encoded[0]):02X}{encoded[1:]}"
    return f"sensors/{encoded}"


@dataclass(frozen=True)
class Labels:
    """What may be changed after an episode is recorded."""

    task: str
    instruction: str
    success: bool | None = None
    """None until a simulator or a person has judged it."""
    retired: bool = False


@dataclass(frozen=True)
class Origin:
    """How an episode came about."""

    kind: str
    """Either "demonstration" or "rollout"."""
    task: str
    """The task that the robot was reset to, whatever the episode is labelled later."""
    number: int = 0
    """Its place among the episodes of its kind and task."""
    seed: int | None = None
    """What the robot was reset with."""
    held_out: bool = False
    """Kept out of training for good, as evidence for the gate."""
    version: str | None = None
    teacher: str | None = None
    robot: str | None = None
    robot_settings: dict[str, Any] = field(default_factory=dict)
    simulated: bool = False


@dataclass(frozen=True)
class Episode:
    id: str
    path: Path
    """The zarr group that holds it."""
    spec: Spec
    steps: int
    created: str
    interrupted: bool
    origin: Origin
    labels: Labels

    @property
    def imitable(self) -> bool:
        """Whether it is a demonstration that has neither failed nor been retired or cut short."""
        success = not self.interrupted if self.labels.success is None else self.labels.success
        taught = self.origin.kind == "demonstration" and self.spec.action is not None
        return taught and success and not self.labels.retired

    @property
    def how_to_skip(self) -> str:
        return f"To go on without it: robot-cl episodes episode={self.id} set_retired=true"

    def read(self, array: str) -> NDArray[Any]:
        """Returns an array by its path in the group, such as "steps/executed"."""
        return np.concatenate(list(self._chunks(array)))

    def taught_steps(self) -> NDArray[np.intp]:
        """Returns the steps that have an action to imitate."""
        return np.flatnonzero(np.isfinite(self.read("steps/target")).all(axis=1))

    def readings(self, sensor: str, steps: NDArray[np.intp]) -> Iterator[NDArray[Any]]:
        """Yields, piece by piece, what a sensor showed at each of these ascending steps."""
        column = (JOINTS, *self.spec.camera_names).index(sensor)
        rows = self.read("steps/reading")[steps, column]
        start = 0
        for chunk in self._chunks(f"{sensor_path(sensor)}/values"):
            low, high = np.searchsorted(rows, (start, start + len(chunk)))
            if high > low:
                yield chunk[rows[low:high] - start]
            start += len(chunk)

    def _chunks(self, array: str) -> Iterator[NDArray[Any]]:
        try:
            yield from read_chunks(self.path / array)
        except DamagedError as error:
            raise DamagedError(f"{error} {self.how_to_skip}") from error
