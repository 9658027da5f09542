"""Draws samples from sources by weight, and within each source by priority."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike
from torch.utils.data import Sampler

from robot_cl.core import Floats, InputError, check_range, unknown_name
from robot_cl.core.settings import between, checked
from robot_cl.learn.data.pool import Pool, draw_weighted
from robot_cl.learn.data.samples import Table
from robot_cl.learn.data.view import ReplayView
from robot_cl.store.episode import Episode, Rows

_DRAWN_TOGETHER = 64
"""This is small, so that a changed priority or a new episode soon takes effect."""


@checked()
class MixtureSampler(Sampler[int]):
    """The sampler that `ReplayDataset.sampler` returns. A sample's priority is 1 until it is set.

    It draws an episode first, and then one of its samples. So, unlike a weighted `Pool`, it holds
    only each episode's total priority in RAM.
    """

    def __init__(
        self,
        view: ReplayView,
        folder: Path,
        source_of: Callable[[Episode], str | None],
        weights: Mapping[str, float] | None,
        count: Annotated[int, between(1, 10**15)] | None,
        seed: int,
    ) -> None:
        for source, weight in (weights or {}).items():
            check_range(f"The weight of {source}", weight, 0, 10**12)
        self._view, self._source_of, self._weights, self._count = view, source_of, weights, count
        self._rng = np.random.default_rng(seed)
        self._stored = Table(folder, np.dtype(np.float64))
        self._prioritized: set[int] = set()
        self._totals: Floats = np.empty(0)
        self._pools: dict[str, Pool] = {}
        self._chances: Floats = np.empty(0)
        self._sums: Floats = np.empty(0)
        self._is_stale = True
        self._catch_up()
        if unknown := (weights or {}).keys() - self._pools.keys():
            raise unknown_name("source", str(unknown.pop()), self._pools)

    def __len__(self) -> int:
        return self._count or len(self._view)

    def __iter__(self) -> Iterator[int]:
        total = len(self)
        for done in range(0, total, _DRAWN_TOGETHER):
            yield from self.draw(min(_DRAWN_TOGETHER, total - done)).tolist()

    def draw(self, count: int) -> Rows:
        """Returns sample indices, drawn with replacement."""
        self._weigh_episodes()
        owners, starts = draw_weighted(self._sums, count, self._rng), self._view.starts
        rows: Rows = self._rng.integers(starts[owners], starts[owners + 1], dtype=np.intp)
        for place, owner in enumerate(owners.tolist()):
            if owner in self._prioritized:
                [index] = draw_weighted(self._priorities(owner).cumsum(), 1, self._rng)
                rows[place] = starts[owner] + index
        return rows

    def set_priorities(self, rows: ArrayLike, priorities: ArrayLike) -> None:
        """Sets how often samples are drawn within their source. A priority of 0 means never."""
        rows, owners = self._owners(rows)
        priorities = np.broadcast_to(np.asarray(priorities, np.float64), rows.shape)
        if not (np.isfinite(priorities) & (priorities >= 0)).all():
            raise InputError("A priority must be a finite number, and not negative.")
        for owner in np.unique(owners).tolist():
            start, values = int(self._view.starts[owner]), self._priorities(owner)
            values[rows[owners == owner] - start] = priorities[owners == owner]
            self._stored.write(start, values)
            self._prioritized.add(owner)
            self._totals[owner] = values.sum()
        self._is_stale = True

    def probabilities(self, rows: ArrayLike) -> Floats:
        """Returns the probability of each sample in one draw, as needed for importance weights."""
        self._weigh_episodes()
        found = []
        for row, owner in zip(*self._owners(rows), strict=True):
            priority = self._priorities(owner)[row - self._view.starts[owner]]
            found.append(self._chances[owner] * priority / self._totals[owner] if priority else 0.0)
        return np.array(found)

    def _catch_up(self) -> None:
        if len(self._totals) < len(self._view.selections):
            counts = np.diff(self._view.starts)[len(self._totals) :]
            self._totals = np.concatenate([self._totals, counts])
            self._pools = self._view.pools(self._source_of)
            self._is_stale = True

    def _weigh_episodes(self) -> None:
        """Computes each episode's probability, if the priorities or the episodes have changed."""
        self._catch_up()
        if not self._is_stale:
            return
        weights = dict.fromkeys(self._pools, 1.0) if self._weights is None else self._weights
        shares = np.zeros(len(self._totals))
        for source, weight in weights.items():
            members = self._pools[source].members
            if total := self._totals[members].sum():
                shares[members] = weight * (self._totals[members] / total)
        if not shares.any():
            raise InputError("Nothing can be drawn: every weight or priority is zero.")
        self._chances = shares / shares.sum()
        self._sums = shares.cumsum()
        self._is_stale = False

    def _priorities(self, owner: int) -> Floats:
        start, end = self._view.starts[owner : owner + 2].tolist()
        if owner in self._prioritized:
            return self._stored.read(start, end - start)
        return np.ones(end - start)

    def _owners(self, rows: ArrayLike) -> tuple[Rows, Rows]:
        self._catch_up()
        rows = np.asarray(rows, np.intp).reshape(-1)
        return rows, np.array(self._view.owners(rows), np.intp)
