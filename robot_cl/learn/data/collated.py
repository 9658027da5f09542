"""Lets a `DataLoader` take a batch as it was read, not stack its images into a second copy."""

from collections.abc import Sequence
from typing import Any

from torch.utils.data import default_collate
from torch.utils.data._utils.collate import default_collate_fn_map


class Collated(Sequence[Any]):
    """A batch's columns. To any `collate_fn` but torch's own, it is the usual list of samples."""

    def __init__(self, columns: dict[str, Any], count: int) -> None:
        self.columns, self._count = columns, count
        self.rows: dict[int, _Sample] = {}
        """The samples that have been handed out, and so may have been changed."""

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice):
            return [self[each] for each in range(self._count)[place]]
        place = range(self._count)[place]
        if place not in self.rows:
            self.rows[place] = _Sample(_row(self.columns, place))
        return self.rows[place]


class _Sample(dict[str, Any]):
    """Its type tells `default_collate` to ask `_collate`."""


def _row(columns: dict[str, Any], place: int) -> dict[str, Any]:
    return {k: _row(x, place) if isinstance(x, dict) else x[place] for k, x in columns.items()}


def _collate(samples: Sequence[_Sample], **_: object) -> Any:
    # torch looks at the first sample. Whoever has asked for more may have changed them.
    if isinstance(samples, Collated) and len(samples.rows) == 1 < len(samples):
        return samples.columns
    return default_collate([dict(sample) for sample in samples])


default_collate_fn_map[_Sample] = _collate  # As `default_collate` documents for other types.
