"""Rehearsal without the data: an earlier policy's own answers stand in for a teacher's."""

import itertools
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from robot_cl.learn.data.loader import BatchLoader
from robot_cl.learn.data.selection import Selection
from robot_cl.learn.data.view import task_of
from robot_cl.learn.methods.buffers import thinned
from robot_cl.learn.pretrained import Predicting
from robot_cl.progress import progress_bar
from robot_cl.store import Episode

_log = logging.getLogger(__name__)


def stand_ins(
    task: str,
    instruction: str,
    stored: Sequence[Episode],
    demonstrations: Sequence[Episode],
    reads_instructions: bool,
) -> list[Episode]:
    """Returns episodes on whose observations a checkpoint's task can be rehearsed."""
    usable = [e for e in stored if e.counts and not e.origin.held_out]
    found = [e for e in usable if e.labels.task == task and e.usable.get("executed")]
    if not found:
        found = list(demonstrations) if reads_instructions else []
        _log.warning(
            "There are no episodes of %s, so it %s. For better, record the checkpoint at work with "
            "`robot-cl run task=%s version=NAME episodes=50`, and learn again with parent=NAME.",
            task,
            "is rehearsed only in what other tasks' episodes saw" if found else "is not rehearsed",
            task,
        )
    return [_told(episode, task, instruction) for episode in found]


def thinned_tasks(kept: Sequence[Selection], whole: Sequence[Selection]) -> list[str]:
    """Returns the tasks of which `kept` has less than `whole`."""
    dropped = Counter[str]()
    for sign, selections in ((1, whole), (-1, kept)):
        for selection in selections:
            dropped[task_of(selection.episode)] += sign * len(selection)
    return [*+dropped]


def for_dropped_frames(
    kept: Sequence[Selection],
    dropped: Sequence[str],
    instructions: Mapping[str, str],
    new_task: str,
    ratio: float,
) -> list[Selection]:
    """Returns the new task's frames, told to do each task that has `dropped` some.

    A few frames are soon known by heart. These keep showing what the instruction means in new
    scenes. Each task's are a source of their own, so that its real frames are drawn as often.
    """
    tasks = [task for task in dropped if instructions[task] != instructions[new_task]]
    new = [selection for selection in kept if task_of(selection.episode) == new_task]
    some = thinned(new, int(ratio * sum(map(len, new)) / max(len(tasks), 1)))
    return [
        replace(
            selection, episode=_told(selection.episode, f"{task} (distilled)", instructions[task])
        )
        for task in tasks
        for selection in some
        if len(selection)
    ]


def teach(
    teacher: Predicting,
    feed: BatchLoader,
    tasks: Sequence[str],
    device: torch.device,
    together: int,
) -> None:
    """Has these tasks' samples imitate what `teacher` does in them."""
    pools = feed.view.pools(task_of)
    rows = [row for task in tasks for row in pools[task].rows()]
    with progress_bar("Distilling", len(rows), "frames") as bar:
        for seed, some in enumerate(map(np.array, itertools.batched(rows, together))):
            feed.view.set_targets(
                some, teacher.predict(feed.batch(some, device, None), seed).numpy()
            )
            bar.update(len(some))


def _told(episode: Episode, task: str, instruction: str) -> Episode:
    return replace(episode, labels=replace(episode.labels, task=task, instruction=instruction))
