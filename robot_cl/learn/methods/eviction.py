"""Keepers that do not share the memory evenly over tasks, or over their frames."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from robot_cl.core import Floats, check_count, check_range
from robot_cl.learn.data.selection import Selection
from robot_cl.learn.methods.buffers import Bounded, TaskBalanced, picked, random_keys
from robot_cl.learn.methods.history import Past

Earlier = Mapping[str, Sequence[Selection]]


@dataclass(frozen=True)
class Reservoir(Bounded):
    """Every frame has the same chance to stay, so a long task keeps more than a short one."""

    def keep(self, earlier: Earlier, past: Past) -> list[Selection]:
        return _lowest(
            earlier,
            past,
            lambda each: random_keys(each, past.seed),
            lambda seen: self.room(seen, past),
        )


@dataclass(frozen=True)
class RecentAndLongTerm(Bounded):
    """WMAR (Yang et al., 2024): the newest frames, and a reservoir of stretches of all time.

    Args:
        recent: The newest frames' share of the memory.
        stretch: The steps that the reservoir keeps or drops together.
    """

    recent: float = 0.5
    stretch: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("method.keeper.recent", self.recent, 0, 1)
        check_count("method.keeper.stretch", self.stretch, 1, 10**6)

    def keep(self, earlier: Earlier, past: Past) -> list[Selection]:
        stream = [each for task in past.in_order(earlier) for each in earlier[task]]
        total = sum(map(len, stream))
        if (room := self.room(total, past)) >= total:
            return stream

        def keys(selection: Selection) -> Floats:
            return random_keys(selection, past.seed)[:: self.stretch].repeat(self.stretch)[
                : len(selection)
            ]

        def long_term(seen: int) -> int:
            return int((1 - self.recent) * self.room(seen, past))

        newest = picked(stream, np.arange(total) >= total - int(self.recent * room))
        return [*newest, *_lowest(earlier, past, keys, long_term)]


@dataclass(frozen=True)
class WholeEpisodes(TaskBalanced):
    """Fills each task's share with random episodes. The last one is cut short."""

    def choose(
        self, task: str, whole: Sequence[Selection], count: int, past: Past
    ) -> list[Selection]:
        ranked = [whole[index] for index in np.argsort(self.keys(task, whole, past), kind="stable")]
        return picked(ranked, np.arange(sum(map(len, ranked))) < count)

    def keys(self, task: str, whole: Sequence[Selection], past: Past) -> list[float]:
        """The episodes with the lowest stay."""
        return [random_keys(selection, past.seed)[0] for selection in whole]


@dataclass(frozen=True)
class HardestEpisodes(WholeEpisodes):
    """PerpR (Jeong et al., 2024). The mean loss stands in for the logarithm of the perplexity."""

    def keys(self, task: str, whole: Sequence[Selection], past: Past) -> list[float]:
        if past.learner is None:
            return super().keys(task, whole, past)
        return [-float(losses.mean()) for losses in past.losses(task, whole)]


def _lowest(
    earlier: Earlier,
    past: Past,
    keys_of: Callable[[Selection], Floats],
    room: Callable[[int], int],
) -> list[Selection]:
    """Keeps the lowest keys after each task in turn, so that no dropped frame comes back."""
    stream, keys = list[Selection](), np.empty(0)
    for task in past.in_order(earlier):
        stream += earlier[task]
        keys = np.concatenate([keys, *map(keys_of, earlier[task])])
        keys[np.argsort(keys, kind="stable")[room(len(keys)) :]] = np.inf
    return picked(stream, np.isfinite(keys))
