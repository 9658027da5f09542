"""Replay buffers, which choose the frames of earlier tasks that a method may train on."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import Floats, InputError, check_count
from robot_cl.core.settings import Fraction, checked
from robot_cl.learn.data.selection import Selection
from robot_cl.learn.methods.history import Past
from robot_cl.store.episode import Episode

Earlier = Mapping[str, Sequence[Selection]]
"""The whole episodes of each earlier task."""

_RNG_STREAM = 7
"""A simulator draws an episode's scene from other streams of the same seed."""
_CORRECTION_PRIORITY = 10
"""A frame of a correction is this many times as likely to be kept as any other."""


class Keeper(Protocol):
    def keep(self, earlier: Earlier, past: Past) -> list[Selection]:
        """Returns the steps that the replay buffer holds.

        It is called for every training, and must never return a frame that it once dropped.
        """


@checked("method.keeper")
@dataclass(frozen=True)
class Bounded:
    """The capacity of a replay buffer. Each frame of a sample's history counts towards it."""

    budget: int | None = None
    """The maximum number of frames in total. With None, there is no limit."""
    share: Fraction = 1.0
    """The maximum fraction of the earlier tasks' frames."""

    def __post_init__(self) -> None:
        if self.budget is not None:  # Users set it as `memory=`.
            check_count("memory", self.budget, 0, 10**12)

    def capacity(self, seen: int, past: Past) -> int:
        """Returns how many samples may be kept after `seen` steps."""
        frames = min(int(self.share * seen), seen if self.budget is None else self.budget)
        return seen if frames == seen else frames // past.history


class TaskBalanced(Bounded):
    """Divides the budget equally among the earlier tasks, and keeps at most `share` of each."""

    def keep(self, earlier: Earlier, past: Past) -> list[Selection]:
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
        self, task: str, whole: Sequence[Selection], count: int, past: Past
    ) -> list[Selection]:
        """Returns `count` of a task's steps. A smaller count gives a subset of them."""
        return thinned(whole, count, past.seed)

    def quotas(self, sizes: Mapping[str, int]) -> dict[str, int]:
        left = sum(sizes.values()) if self.budget is None else self.budget
        quotas = {}
        # Smallest first, so that what a small task cannot use goes to the others.
        for done, task in enumerate(sorted(sizes, key=lambda task: sizes[task])):
            quotas[task] = min(sizes[task], left // (len(sizes) - done))
            left -= quotas[task]
        return quotas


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


def select(
    episodes: Sequence[Episode],
    new_task: str,
    keeper: Keeper,
    past: Past,
    max_frames: int | None = None,
    selections_of: Callable[[Episode], list[Selection]] = lambda episode: [Selection(episode)],
    experience: Sequence[Selection] = (),
) -> list[Selection]:
    """Returns the usable steps of the new task, and those of earlier tasks that `keeper` keeps.

    Every task is first thinned to `max_frames`, so that only frames that were trained on are
    replayed. `selections_of` selects the steps of an episode with corrections.
    """
    by_task: dict[str, list[Selection]] = {}
    # Not by id or time, which differ between two recordings made with the same seed.
    for episode in sorted(
        episodes, key=lambda e: (e.labels.task, e.origin.number, e.origin.kind, e.id)
    ):
        actions = "target" if episode.origin.kind == "demonstration" else "executed"
        corrected = episode.corrective and not episode.hindsight
        for selection in selections_of(episode) if corrected else [Selection(episode, actions)]:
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
    """Returns the `count` steps with the lowest `random_keys`."""
    if count >= sum(map(len, whole)):
        return list(whole)
    if count == 0:
        return []
    lowest: Floats = np.empty(0)
    for selection in whole:
        lowest = np.concatenate([lowest, random_keys(selection, seed)])
        if len(lowest) > 2 * count:
            lowest = np.partition(lowest, count - 1)[:count]
    limit = np.partition(lowest, count - 1)[count - 1]
    return [replace(s, only=s.steps()[random_keys(s, seed) <= limit]) for s in whole]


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


def picked(selections: Sequence[Selection], chosen: NDArray[np.bool_]) -> list[Selection]:
    """Returns the chosen steps, given one flag for each step of each selection."""
    parts = np.split(chosen, np.cumsum([len(each) for each in selections], dtype=np.intp))
    pairs = zip(selections, parts, strict=False)
    return [replace(each, only=each.steps()[flags]) for each, flags in pairs if flags.any()]


def random_keys(selection: Selection, seed: int) -> Floats:
    """Gives each step a random number in [0, 1) that depends only on the step and `seed`."""
    episode = selection.episode
    own = zlib.crc32(episode.id.encode()) if episode.origin.seed is None else episode.origin.seed
    rng = np.random.default_rng([own, _RNG_STREAM, seed])
    keys = rng.random(episode.steps)[selection.steps()]
    return keys / _CORRECTION_PRIORITY if selection.kind == "correction" else keys
