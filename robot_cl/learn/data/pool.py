"""A set of samples to draw from."""

from collections.abc import Callable

import numpy as np

from robot_cl.core import Floats
from robot_cl.store.episode import Rows


def draw_weighted(sums: Floats, count: int, rng: np.random.Generator) -> Rows:
    """Draws indices with replacement, given the cumulative sums of their weights."""
    drawn: Rows = sums.searchsorted(rng.random(count) * sums[-1], "right")
    return drawn


class Pool:
    """The sample indices of some of a view's selections. It can be indexed like an array.

    Args:
        starts: The view's `starts`.
        members: The indices of the selections that belong to the pool.
    """

    def __init__(self, starts: Rows, members: Rows) -> None:
        self.members, self._starts = members, starts
        self._firsts = starts[members]
        self._places = np.append(0, (starts[members + 1] - self._firsts).cumsum())
        self._sums: Floats | None = None

    def __len__(self) -> int:
        return int(self._places[-1])

    def __getitem__(self, places: Rows) -> Rows:
        owners = self._places.searchsorted(places, "right") - 1
        rows: Rows = self._firsts[owners] + places - self._places[owners]
        return rows

    def rows(self) -> Rows:
        return self[np.arange(len(self))]

    def draw(self, count: int, rng: np.random.Generator) -> Rows:
        if self._sums is None:
            return self[rng.integers(len(self), size=count)]
        return self[draw_weighted(self._sums, count, rng)]

    def weigh(self, weights: Floats) -> None:
        """Sets the sampling weight of each sample. If all are zero, `draw` stays uniform."""
        self._sums = weights.cumsum() if weights.any() else None

    def only(self, wanted: Callable[[int], bool]) -> "Pool":
        """Returns a pool of the wanted members, which keep their weights."""
        chosen = np.array([wanted(member) for member in self.members.tolist()], bool)
        part = Pool(self._starts, self.members[chosen])
        if self._sums is not None:
            part.weigh(np.diff(self._sums, prepend=0)[chosen.repeat(np.diff(self._places))])
        return part
