"""Replays a task without its data, by imitating an earlier policy's outputs."""

import itertools
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from robot_cl.learn.data.features import predicting
from robot_cl.learn.data.loader import BatchLoader, eval_batch_size
from robot_cl.learn.data.selection import Selection
from robot_cl.learn.data.view import task_of
from robot_cl.learn.hardware import Hardware
from robot_cl.learn.loading import load_network
from robot_cl.learn.methods.buffers import thinned
from robot_cl.learn.plan import Plan
from robot_cl.learn.trainable import TrainablePolicy
from robot_cl.progress import progress_bar
from robot_cl.store import Episode
from robot_cl.workspace import Workspace

_log = logging.getLogger(__name__)


def stand_ins(
    task: str,
    instruction: str,
    stored: Sequence[Episode],
    demonstrations: Sequence[Episode],
    reads_instructions: bool,
) -> list[Episode]:
    """Returns episodes on whose observations a checkpoint's task can be distilled."""
    usable = [e for e in stored if e.in_use and not e.origin.held_out]
    found = [e for e in usable if e.labels.task == task and e.usable.get("executed")]
    if not found:
        found = list(demonstrations) if reads_instructions else []
        _log.warning(
            "There are no episodes of %s, so it %s. To protect it, record rollouts with "
            "`robot-cl run task=%s version=NAME episodes=50`, and learn again with parent=NAME.",
            task,
            "is replayed only on the frames of other tasks" if found else "is not replayed",
            task,
        )
    return [_as_task(episode, task, instruction) for episode in found]


def thinned_tasks(kept: Sequence[Selection], whole: Sequence[Selection]) -> list[str]:
    """Returns the tasks of which `kept` has fewer steps than `whole`."""
    dropped = Counter[str]()
    for sign, selections in ((1, whole), (-1, kept)):
        for selection in selections:
            dropped[task_of(selection.episode)] += sign * len(selection)
    return [task for task, steps in dropped.items() if steps > 0]


def for_dropped_frames(
    kept: Sequence[Selection],
    dropped: Sequence[str],
    instructions: Mapping[str, str],
    new_task: str,
    ratio: float,
) -> list[Selection]:
    """Returns the new task's frames, paired with the instruction of each task in `dropped`.

    A policy quickly overfits a few frames, and these show what the instruction means in new scenes.
    They form a separate source for each task, so that its real frames are drawn equally often.
    """
    tasks = [task for task in dropped if instructions[task] != instructions[new_task]]
    new = [selection for selection in kept if task_of(selection.episode) == new_task]
    some = thinned(new, int(ratio * sum(map(len, new)) / max(len(tasks), 1)))
    return [
        replace(each, episode=_as_task(each.episode, f"{task} (distilled)", instructions[task]))
        for task in tasks
        for each in some
        if len(each)
    ]


def distil(
    workspace: Workspace,
    plan: Plan,
    policy: TrainablePolicy,
    loader: BatchLoader,
    teachers: Mapping[str, str],
    hardware: Hardware,
) -> None:
    """Replaces the target actions of each pool in `teachers` with that version's predictions."""
    pools, batch_size = loader.view.pools(task_of), eval_batch_size(plan.schedule, hardware)
    for name in dict.fromkeys(teachers.values()):
        network, inputs = policy, loader  # It has not trained yet, so it is still its parent.
        if plan.parent is None or name != plan.parent.name:
            network = load_network(workspace.versions, workspace.versions.get(name))
            inputs = replace(loader, encodings=None)
        network.to(hardware.device).train(False)
        teacher = predicting(network)
        rows = [row for task in teachers if teachers[task] == name for row in pools[task].rows()]
        with hardware.autocast(), progress_bar("Distilling", len(rows), "frames") as bar:
            for seed, some in enumerate(map(np.array, itertools.batched(rows, batch_size))):
                chunks = teacher.predict(inputs.batch(some, hardware.device, None), seed)
                loader.view.set_targets(some, chunks.numpy())
                bar.update(len(some))


def _as_task(episode: Episode, task: str, instruction: str) -> Episode:
    return replace(episode, labels=replace(episode.labels, task=task, instruction=instruction))
