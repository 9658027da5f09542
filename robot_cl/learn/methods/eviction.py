"""Replay buffers that several methods share: a reservoir, and one of whole episodes."""

from collections.abc import Callable, Sequence

import numpy as np

from robot_cl.core import Floats
from robot_cl.learn.data.selection import Selection
from robot_cl.learn.methods.buffers import Bounded, Earlier, TaskBalanced, picked, random_keys
from robot_cl.learn.methods.history import Past


class Reservoir(Bounded):
    """Keeps every frame with the same probability, so a long task keeps more than a short one."""

    def keep(self, earlier: Earlier, past: Past) -> list[Selection]:
        return lowest_keys(
            earlier,
            past,
            lambda each: random_keys(each, past.seed),
            lambda seen: self.capacity(seen, past),
        )


class WholeEpisodes(TaskBalanced):
    """Fills each task's share with random episodes. The last one is cut short."""

    def choose(
        self, task: str, whole: Sequence[Selection], count: int, past: Past
    ) -> list[Selection]:
        ranked = [whole[index] for index in np.argsort(self.keys(task, whole, past), kind="stable")]
        return picked(ranked, np.arange(sum(map(len, ranked))) < count)

    def keys(self, task: str, whole: Sequence[Selection], past: Past) -> list[float]:
        """Returns a key for each episode. The episodes with the lowest keys are kept."""
        return [random_keys(selection, past.seed)[0] for selection in whole]


def lowest_keys(
    earlier: Earlier,
    past: Past,
    keys_of: Callable[[Selection], Floats],
    capacity: Callable[[int], int],
) -> list[Selection]:
    """Keeps the lowest keys after each task in turn, so that no dropped frame comes back."""
    stream, keys = list[Selection](), np.empty(0)
    for task in past.in_order(earlier):
        stream += earlier[task]
        keys = np.concatenate([keys, *map(keys_of, earlier[task])])
        keys[np.argsort(keys, kind="stable")[capacity(len(keys)) :]] = np.inf
    return picked(stream, np.isfinite(keys))
