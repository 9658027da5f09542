"""What to draw: how a batch is made up."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from robot_cl.core import Floats, check_range
from robot_cl.store.episode import Rows


class Pool:
    """The sample numbers of some of a view's episodes. It indexes like an array of them.

    Args:
        starts: The number of each of the view's episodes' first sample, and then the total.
        members: Which of those episodes.
    """

    def __init__(self, starts: Rows, members: Rows) -> None:
        self.members = members
        self._firsts = starts[members]
        self._places = np.append(0, (starts[members + 1] - self._firsts).cumsum())
        self._sums: Floats | None = None

    def __len__(self) -> int:
        return int(self._places[-1])

    def __getitem__(self, places: Rows) -> Rows:
        owners = self._places.searchsorted(places, "right") - 1
        rows: Rows = self._firsts[owners] + places - self._places[owners]
        return rows

    def draw(self, count: int, rng: np.random.Generator) -> Rows:
        if self._sums is None:
            return self[rng.integers(len(self), size=count)]
        return self[self._sums.searchsorted(rng.random(count) * self._sums[-1], "right")]

    def weigh(self, weights: Floats) -> None:
        """Has each sample drawn in proportion to its weight, unless all are zero."""
        self._sums = weights.cumsum() if weights.any() else None


class Sampler(Protocol):
    def draw(
        self, pools: Mapping[str, Pool], new_task: str, count: int, rng: np.random.Generator
    ) -> Rows:
        """Returns `count` sample numbers, given each task's."""


@dataclass(frozen=True)
class Rehearsal:
    """Gives the new task `new_share` of each batch, and the earlier tasks the rest, equally.

    With None, the new task is drawn like any other.
    """

    new_share: float | None = 0.5

    def __post_init__(self) -> None:
        check_range(
            "method.sampler.new_share", 0 if self.new_share is None else self.new_share, 0, 1
        )

    def draw(
        self, pools: Mapping[str, Pool], new_task: str, count: int, rng: np.random.Generator
    ) -> Rows:
        if self.new_share is None:
            return np.concatenate(_equally(list(pools.values()), count, rng))
        earlier = [pool for task, pool in pools.items() if task != new_task]
        new = round(count * self.new_share) if earlier else count
        return np.concatenate(
            [pools[new_task].draw(new, rng), *_equally(earlier, count - new, rng)]
        )


def _equally(pools: Sequence[Pool], count: int, rng: np.random.Generator) -> list[Rows]:
    """Any remainder goes to random pools, so that this is fair with more pools than samples."""
    ranks = rng.permutation(len(pools))
    return [
        pool.draw(count // len(pools) + int(rank < count % len(pools)), rng)
        for pool, rank in zip(pools, ranks, strict=True)
    ]
