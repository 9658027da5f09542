"""A workspace as the ROS 2 nodes use it, over hours rather than for one command."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from robot_cl.config import Config
from robot_cl.core import InputError, Policy, Spec, Task
from robot_cl.learn.loading import policy_maker
from robot_cl.rollout.backends import check_understood, task_for, versions_behind
from robot_cl.rollout.episode import Attempt
from robot_cl.rollout.limits import with_time_for
from robot_cl.rollout.recording import label, start_writer
from robot_cl.rollout.runner import start_seed
from robot_cl.store import Episode, EpisodeWriter, Origin
from robot_cl.teaching.teachers import with_time_to_teach
from robot_cl.workspace.instructions import known_words, plain, understands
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

    def has_versions(self) -> bool:
        return bool(self._versions.versions())

    def task(
        self, name: str, instruction: str, version: str | None, new_words: bool, backends: str = ""
    ) -> Task:
        """Finds a task by its name or instruction, or else takes the version's last one.

        Other words make a new task. Unless `new_words` is true, they are refused if `version`, or
        one that the `backends` run, has no language model and has not learned them.
        """
        opened = Workspace(self._path)
        acting = [opened.version(version)] if version else []
        if backends:
            acting = versions_behind(opened, backends)
        words = check_instruction(instruction) if instruction else None
        if words and not name and words in opened.task_names():
            name, words = words, None
        if acting and not (words and _takes_as_new(opened, acting[0], words, new_words)):
            task = task_for(opened, acting, name or None, words, new_words)
        elif name or words:
            task = opened.task(name or _named_after(opened, words or ""), words, may_be_new=True)
            if not new_words:
                check_understood(opened, acting, task.instruction)
            task = with_time_for(task, *acting) if acting else task
        else:
            raise InputError('Say what the episodes show, with task:=NAME or instruction:="...".')
        opened.adopt(name or task.name)
        return task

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
