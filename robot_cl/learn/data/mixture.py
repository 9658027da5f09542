"""Draws samples from sources by weight, and within each source by priority."""

import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike
from torch.utils.data import Sampler

from robot_cl.core import Floats, InputError, check_range, unknown_name
from robot_cl.core.settings import between, checked
from robot_cl.learn.data.pool import Pool
from robot_cl.learn.data.samples import Table
from robot_cl.learn.data.view import ReplayView
from robot_cl.store.episode import Episode, Rows

_DRAWN_TOGETHER = 64
"""This is small, so that a changed priority or a new episode soon takes effect."""


@checked()
class MixtureSampler(Sampler[int]):
    """The sampler that `ReplayDataset.sampler` returns. A sample's priority is 1 until it is set.

    Unlike a weighted `Pool`, it holds only each episode's total priority in RAM.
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
        self._sums: dict[str, Floats] = {}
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
        shares = self._shares()
        rows: list[int] = []
        counts = self._rng.multinomial(count, list(shares.values()))
        for source, some in zip(shares, counts, strict=True):
            sums = self._cumulative(source)
            points = self._rng.random(some) * sums[-1]
            places = sums.searchsorted(points, "right") - 1
            owners = self._pools[source].members[places].tolist()
            rows += map(self._within, owners, (points - sums[places]).tolist())
        return self._rng.permutation(np.array(rows, np.intp))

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
        self._sums.clear()

    def probabilities(self, rows: ArrayLike) -> Floats:
        """Returns the probability of each sample in one draw, as needed for importance weights."""
        shares, found = self._shares(), []
        for row, owner in zip(*self._owners(rows), strict=True):
            source = self._source_of(self._view.selections[owner].episode) or ""
            scale = shares[source] / self._cumulative(source)[-1] if source in shares else 0
            found.append(scale * self._priorities(owner)[row - self._view.starts[owner]])
        return np.array(found)

    def _catch_up(self) -> None:
        if len(self._totals) < len(self._view.selections):
            counts = np.diff(self._view.starts)[len(self._totals) :]
            self._totals = np.concatenate([self._totals, counts])
            self._pools = self._view.pools(self._source_of)
            self._sums.clear()

    def _shares(self) -> dict[str, float]:
        self._catch_up()
        weights = dict.fromkeys(self._pools, 1.0) if self._weights is None else self._weights
        live = {s: w for s, w in weights.items() if w > 0 and self._cumulative(s)[-1] > 0}
        if not live:
            raise InputError("Nothing can be drawn: every weight or priority is zero.")
        total = math.fsum(live.values())
        return {source: weight / total for source, weight in live.items()}

    def _cumulative(self, source: str) -> Floats:
        if source not in self._sums:
            self._sums[source] = np.append(0, self._totals[self._pools[source].members].cumsum())
        return self._sums[source]

    def _within(self, owner: int, point: float) -> int:
        """Returns the sample that lies `point` into an episode's total priority."""
        start, end = self._view.starts[owner : owner + 2].tolist()
        if owner not in self._prioritized:
            return int(min(start + int(point), end - 1))
        sums = self._priorities(owner).cumsum()
        return int(start + sums.searchsorted(min(point, np.nextafter(sums[-1], 0)), "right"))

    def _priorities(self, owner: int) -> Floats:
        start, end = self._view.starts[owner : owner + 2].tolist()
        if owner in self._prioritized:
            return self._stored.read(start, end - start)
        return np.ones(end - start)

    def _owners(self, rows: ArrayLike) -> tuple[Rows, Rows]:
        self._catch_up()
        rows = np.asarray(rows, np.intp).reshape(-1)
        return rows, np.array(self._view.owners(rows), np.intp)
