"""What to keep: which frames of earlier tasks a method may rehearse."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import InputError, check_count, check_range
from robot_cl.learn.data.selection import Selection
from robot_cl.store.episode import Episode

if TYPE_CHECKING:
    from robot_cl.learn.methods.history import Past

_STREAM = 7
"""A simulator draws an episode's scene from other streams of its seed."""
_CORRECTIONS_FAVOURED = 10
"""Where frames are dropped, one of a correction is so many times as likely to stay."""


class Keeper(Protocol):
    def keep(self, earlier: Mapping[str, Sequence[Selection]], past: "Past") -> list[Selection]:
        """Returns what is kept, given each earlier task's whole episodes.

        It chooses anew for every training. To be a true bounded memory, it must never choose a
        frame that it had dropped.
        """


@dataclass(frozen=True)
class Bounded:
    """The size of a memory. A policy that sees several frames pays for each.

    Args:
        budget: The most frames in all. None: no limit.
        share: The most, as a share of the earlier tasks' frames.
    """

    budget: int | None = None
    share: float = 1.0

    def __post_init__(self) -> None:
        check_count("memory", 0 if self.budget is None else self.budget, 0, 10**12)
        check_range("method.keeper.share", self.share, 0, 1)

    def room(self, seen: int, past: "Past") -> int:
        """Returns how many of so many steps may stay."""
        frames = min(int(self.share * seen), seen if self.budget is None else self.budget)
        return seen if frames == seen else frames // past.history


@dataclass(frozen=True)
class TaskBalanced(Bounded):
    """Shares the budget equally among the earlier tasks, and keeps `share` of each at most.

    Each frame has a fixed random key, and each task keeps its lowest.
    """

    def keep(self, earlier: Mapping[str, Sequence[Selection]], past: "Past") -> list[Selection]:
        sizes = {task: sum(map(len, whole)) for task, whole in earlier.items()}
        quotas = self.quotas({task: int(self.share * size) for task, size in sizes.items()})
        kept: list[Selection] = []
        for task, whole in earlier.items():
            if quotas[task] == sizes[task]:
                kept += whole
            elif count := quotas[task] // past.history:
                kept += self.choose(task, [each for each in whole if len(each)], count, past)
        return kept

    def choose(
        self, task: str, whole: Sequence[Selection], count: int, past: "Past"
    ) -> list[Selection]:
        """Returns `count` of a task's steps. A smaller count keeps some of the same ones."""
        return thinned(whole, count, past.seed)

    def quotas(self, sizes: Mapping[str, int]) -> dict[str, int]:
        left = sum(sizes.values()) if self.budget is None else self.budget
        quotas = {}
        # Smallest first, so that what a small task cannot use goes to the others.
        for done, task in enumerate(sorted(sizes, key=lambda task: sizes[task])):
            quotas[task] = min(sizes[task], left // (len(sizes) - done))
            left -= quotas[task]
        return quotas


def select(
    episodes: Sequence[Episode],
    new_task: str,
    keeper: Keeper,
    past: "Past",
    max_frames: int | None = None,
    lessons: Callable[[Episode], list[Selection]] = lambda episode: [Selection(episode)],
    experience: Sequence[Selection] = (),
) -> list[Selection]:
    """Picks the usable steps of the new task, and those of earlier tasks that `keeper` keeps.

    Every task is first thinned to `max_frames`, so what is kept of it is among what it was
    learned from. `lessons` picks the steps of an episode with corrections.
    """
    by_task: dict[str, list[Selection]] = {}
    # Not by id or time, which differ between two recordings made with the same seed.
    for episode in sorted(
        episodes, key=lambda e: (e.labels.task, e.origin.number, e.origin.kind, e.id)
    ):
        actions = "target" if episode.origin.kind == "demonstration" else "executed"
        corrected = episode.corrective and not episode.hindsight
        for selection in lessons(episode) if corrected else [Selection(episode, actions)]:
            by_task.setdefault(selection.episode.labels.task, []).append(selection)
    for selection in experience:
        by_task.setdefault(selection.episode.labels.task, []).append(selection)
    if max_frames is not None:
        by_task = {task: thinned(whole, max_frames) for task, whole in by_task.items()}
    selections = [*by_task.pop(new_task, []), *keeper.keep(by_task, past)]
    if not all(isinstance(each, Selection) for each in selections):
        raise InputError("method.keeper must return a list of Selections.")
    return [selection for selection in selections if len(selection)]


def thinned(whole: Sequence[Selection], count: int, seed: int = 0) -> list[Selection]:
    """Keeps `count` steps in all. A smaller count keeps some of the same ones."""
    if count >= sum(map(len, whole)):
        return list(whole)
    if count == 0:
        return []
    lowest: NDArray[np.float64] = np.empty(0)
    for selection in whole:
        lowest = np.concatenate([lowest, random_keys(selection, seed)])
        if len(lowest) > 2 * count:
            lowest = np.partition(lowest, count - 1)[:count]
    limit = np.partition(lowest, count - 1)[count - 1]
    return [replace(s, only=s.steps()[random_keys(s, seed) <= limit]) for s in whole]


def picked(selections: Sequence[Selection], chosen: NDArray[np.bool_]) -> list[Selection]:
    """Takes one flag for each step of each selection, and returns the flagged steps."""
    parts = np.split(chosen, np.cumsum([*map(len, selections)], dtype=np.intp))
    pairs = zip(selections, parts, strict=False)
    return [replace(each, only=each.steps()[flags]) for each, flags in pairs if flags.any()]


def random_keys(selection: Selection, seed: int) -> NDArray[np.float64]:
    """Gives each step a random number in [0, 1) that depends on it and `seed` alone."""
    episode = selection.episode
    own = zlib.crc32(episode.id.encode()) if episode.origin.seed is None else episode.origin.seed
    rng = np.random.default_rng([own, _STREAM, seed])
    keys = rng.random(episode.steps)[selection.steps()]
    return keys / _CORRECTIONS_FAVOURED if selection.kind == "correction" else keys
