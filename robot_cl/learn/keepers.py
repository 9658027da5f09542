"""What to keep: which frames of earlier tasks a method may rehearse."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import check_count


class Keeper(Protocol):
    @property
    def keeps_nothing(self) -> bool:
        """Whether earlier tasks need not even be read."""

    def keep(self, keys: Mapping[str, NDArray[np.float64]]) -> dict[str, NDArray[np.bool_]]:
        """Returns a mask for each task's frames, given a fixed random number for each frame."""


@dataclass(frozen=True)
class TaskBalanced:
    """Shares `budget` frames equally among the earlier tasks. None keeps every frame.

    Each task keeps its frames with the lowest keys. As tasks are added its share only shrinks, so
    this is a true bounded memory: a frame that was dropped is not drawn on again.
    """

    budget: int | None = None

    def __post_init__(self) -> None:
        check_count("memory", 0 if self.budget is None else self.budget, 0, 10**12)

    @property
    def keeps_nothing(self) -> bool:
        return self.budget == 0

    def keep(self, keys: Mapping[str, NDArray[np.float64]]) -> dict[str, NDArray[np.bool_]]:
        left = sum(map(len, keys.values())) if self.budget is None else self.budget
        masks = {}
        # Smallest first, so that what a small task cannot use goes to the others.
        for done, task in enumerate(sorted(keys, key=lambda task: len(keys[task]))):
            quota = min(len(keys[task]), left // (len(keys) - done))
            masks[task] = keys[task].argsort().argsort() < quota
            left -= quota
        return masks
