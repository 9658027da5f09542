"""What to draw: how a batch is made up."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import check_range

Rows = NDArray[np.intp]


class Sampler(Protocol):
    def draw(
        self, rows: Mapping[str, Rows], new_task: str, count: int, rng: np.random.Generator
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
        self, rows: Mapping[str, Rows], new_task: str, count: int, rng: np.random.Generator
    ) -> Rows:
        if self.new_share is None:
            return np.concatenate(_equally(list(rows.values()), count, rng))
        earlier = [pool for task, pool in rows.items() if task != new_task]
        new = round(count * self.new_share) if earlier else count
        return np.concatenate(
            [rng.choice(rows[new_task], new), *_equally(earlier, count - new, rng)]
        )


def _equally(pools: Sequence[Rows], count: int, rng: np.random.Generator) -> list[Rows]:
    """Any remainder goes to random pools, so that this is fair with more pools than samples."""
    ranks = rng.permutation(len(pools))
    return [
        rng.choice(pool, count // len(pools) + (rank < count % len(pools)))
        for pool, rank in zip(pools, ranks, strict=True)
    ]
