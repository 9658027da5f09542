"""HDF5 and zarr give zeros for rows that were never written. This finds those without reading."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robot_cl.store.formats.recording import Numbers, Recording, UnreadableError

_MAX_ZEROS = 100_000
"""Up to so many unwritten rows of a scalar, such as a reward, are taken for real zeros."""


@dataclass(frozen=True)
class Written:
    """Which `blocks`, of so many `rows` each, a file holds of an array. They ascend."""

    rows: int
    blocks: NDArray[np.int64]

    @property
    def end(self) -> int:
        return (int(self.blocks[-1]) + 1) * self.rows if len(self.blocks) else 0

    def count(self, first: int, stop: int) -> int:
        starts = self._blocks_within(first, stop) * self.rows
        return int((np.minimum(starts + self.rows, stop) - np.maximum(starts, first)).sum())

    def holes(self, first: int, stop: int) -> NDArray[np.bool_]:
        return ~np.isin(np.arange(first, stop) // self.rows, self._blocks_within(first, stop))

    def _blocks_within(self, first: int, stop: int) -> NDArray[np.int64]:
        low, high = self.blocks.searchsorted([first // self.rows, -(-stop // self.rows)])
        return self.blocks[low:high]


def admit(
    recording: Recording, name: str, array: Any, written: Written, first: int, stop: int
) -> bool:
    """Returns whether these rows are worth reading, and notes in the recording what they lack."""
    count, shape = written.count(first, stop), array.shape[1:]
    if count == stop - first or (math.prod(shape) <= 1 and stop - first <= _MAX_ZEROS):
        return True
    if 2 * count >= stop - first:
        recording.holes[name] = written.holes(first, stop)
        return True
    recording.unwritten[name] = (
        f"{name} declares {stop - first:,} rows, but the file holds {count:,}. Its recording or "
        "its copy was probably cut short."
    )
    if len(shape) == 3 and 3 in (shape[0], shape[2]):
        recording.absent_cameras.append(name)
    return False


def check_any_written(recording: Recording) -> None:
    """Raises if a recording has unwritten arrays, and its other streams hold only zeros."""
    streams = recording.streams.values()
    is_blank = all(isinstance(each, Numbers) and not each.values.any() for each in streams)
    if is_blank and recording.unwritten:
        raise UnreadableError(next(iter(recording.unwritten.values())))
