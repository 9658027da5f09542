"""Lets a `DataLoader` take a batch as it was read, without stacking a second copy of it."""

from collections.abc import Sequence
from typing import Any

from torch.utils.data import default_collate


class Collated(Sequence[Any]):
    """The columns of a batch. To any `collate_fn` but `collate`, it is a list of samples."""

    def __init__(self, columns: dict[str, Any]) -> None:
        self.columns = columns
        self.samples: list[dict[str, Any]] = []
        """It is filled on first use. From then on, the caller may have changed the samples."""

    def __len__(self) -> int:
        return len(self.columns["index"])

    def __getitem__(self, index: Any) -> Any:
        if not self.samples:
            self.samples = [_row(self.columns, row) for row in range(len(self))]
        return self.samples[index]


def collate(samples: Sequence[dict[str, Any]]) -> Any:
    """Returns the same batch as torch's `default_collate`, but does not copy the images."""
    if isinstance(samples, Collated) and not samples.samples:
        return samples.columns
    return default_collate(list(samples))


def _row(columns: dict[str, Any], row: int) -> dict[str, Any]:
    return {k: _row(x, row) if isinstance(x, dict) else x[row] for k, x in columns.items()}
