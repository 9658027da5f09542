"""A workspace as the ROS 2 nodes use it, over hours rather than for one command."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from robot_cl.config import Config
from robot_cl.core import Policy, Spec, Task
from robot_cl.learn.loading import policy_maker
from robot_cl.rollout.episode import Attempt
from robot_cl.rollout.limits import with_time_for
from robot_cl.rollout.recording import label, start_writer
from robot_cl.rollout.runner import start_seed
from robot_cl.store import Episode, EpisodeWriter, Origin
from robot_cl.teaching.teachers import with_time_to_teach
from robot_cl.workspace.instructions import known_words, plain, task_meant, understands
from robot_cl.workspace.versions import Version
from robot_cl.workspace.workspace import Workspace, check_instruction


class Deployment:
    def __init__(self, workspace: str | Path) -> None:
        self._path = workspace
        opened = Workspace(workspace)
        self._store, self._versions = opened.store, opened.versions

    def current(self) -> str | None:
        return self._versions.current()

    def load(self, version: str | None, device: str) -> tuple[str, Policy]:
        chosen = self._versions.get(version)
        return chosen.name, policy_maker(self._versions, chosen, device)()

    def task(self, name: str, instruction: str, version: str | None, new_words: bool) -> Task:
        """Finds a task by either, or takes the version's last. Other words make a new one.

        A version without a language model refuses words that it has not learned, unless
        `new_words`.
        """
        opened = Workspace(self._path)
        chosen = None if version is None else opened.version(version)
        told = check_instruction(instruction) if instruction else None
        if told in opened.task_names() and not name:
            name, told = told or "", None
        if chosen is not None and not (told and _takes_as_new(opened, chosen, told, new_words)):
            task = task_meant(opened, chosen, name or None, told, new_words)
        else:
            task = opened.task(name or _named_after(opened, told or ""), told, may_be_new=True)
        opened.adopt(name or task.name)
        return task if chosen is None else with_time_for(task, chosen)

    def for_teacher(self, task: Task, teacher: Config) -> Task:
        return with_time_to_teach(task, teacher)

    @contextlib.contextmanager
    def attempt(self, kind: str, task: Task, seed: int) -> Iterator[Attempt]:
        """Reserves the next episode's number, which decides a simulator's start state."""
        with self._store.numbers(kind, task.name, 1) as [number]:
            yield Attempt(task, start_seed(kind, task.name, seed, number), number)

    def writer(self, spec: Spec, attempt: Attempt, origin: Mapping[str, Any]) -> EpisodeWriter:
        fields = dict(origin)
        attempt = replace(attempt, seed=fields.pop("seed", attempt.seed))
        return start_writer(self._store, spec, attempt, Origin(task=attempt.task.name, **fields))

    def label(self, episode_id: str, success: bool) -> None:
        label(self._store, episode_id, success=success)

    def episode(self, episode_id: str) -> Episode:
        return self._store.get(episode_id)


def _takes_as_new(workspace: Workspace, version: Version, words: str, asked: bool) -> bool:
    return (asked or understands(version)) and plain(words) not in known_words(workspace, version)


def _named_after(workspace: Workspace, words: str) -> str:
    known = {workspace.task(name).instruction: name for name in workspace.task_names()}
    return known.get(words) or "_".join(re.findall(r"[^\W_]+", words.lower()))[:60] or "task"
