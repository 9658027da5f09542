"""A workspace's own task files, and the goals that they have had."""

import contextlib
import functools
import glob
import itertools
import logging
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Protocol

from robot_cl import config
from robot_cl.core import InputError, Task
from robot_cl.store import Episode, EpisodeStore
from robot_cl.store.files import DamagedError, names_in, read_if_there, write_atomically
from robot_cl.store.locks import update_file
from robot_cl.workspace.exclusions import goal_of, lacks_goal
from robot_cl.workspace.task_history import TASK_HISTORY, TaskHistory

_log = logging.getLogger(__name__)


class Catalog(Protocol):
    """Finds the shipped tasks and a workspace's own, by name or by the path of a file."""

    def names(self) -> list[str]: ...

    def knows(self, task: str) -> bool: ...

    def load(self, task: str) -> Task: ...

    def file(self, task: str) -> Path | None: ...


class TaskFiles:
    """The folder `tasks` of a workspace, and its `TaskHistory`."""

    def __init__(self, store: EpisodeStore) -> None:
        self._store, self._folder = store, store.workspace / "tasks"
        self._history_path = store.workspace / TASK_HISTORY

    @functools.cached_property
    def catalog(self) -> Catalog:
        catalog: Catalog = config.compose(catalog=None)["catalog"](self._folder)
        return catalog

    def goal(self, task: str) -> str | None:
        """Returns the digest of a task's goal, "" if it has none, or None if it cannot be read."""
        try:
            return goal_of(self.catalog.load(task)) or ""
        except InputError:  # Whatever uses the task will report that.
            return None

    def editable_goal(self, task: str) -> str | None:
        """Returns the goal's digest if the task has a file here, as no other goal can change."""
        return self.goal(task) if any(self._folder.glob(f"{glob.escape(task)}.*")) else None

    def first_goals(self, episodes: Iterable[Episode]) -> dict[str, str]:
        """Returns `TaskHistory.first_goals`, after adding the tasks of these episodes to it."""
        tasks = {episode.labels.task for episode in episodes if lacks_goal(episode)}
        if not tasks:
            return {}
        try:
            known = self.history().first_goals
        except DamagedError as error:
            _log.warning("%s Run `robot-cl check`.", error)
            return {}
        goals = {task: self.goal(task) for task in tasks - known.keys()}
        new = {task: goal for task, goal in goals.items() if goal is not None}
        if new:
            self._update(lambda history: TaskHistory(history.files, new | history.first_goals))
        return new | known

    def note_first_goals(self) -> None:
        # A push has listed the episodes already, and would miss one that was recovered now.
        self.first_goals(self._store.episodes(recover=False))

    def history(self) -> TaskHistory:
        return TaskHistory.parse(read_if_there(self._history_path), self._history_path)

    def note_edits(self) -> None:
        """Adds the edits of the files to the history. It writes nothing if there are none."""

        def with_edits(history: TaskHistory) -> TaskHistory:
            paths = [self._folder / name for name in names_in(self._folder) if is_task_file(name)]
            files = {path.name: history.revision_of(path.name, path.read_bytes()) for path in paths}
            return TaskHistory(history.files | files, history.first_goals)

        with contextlib.suppress(InputError, OSError):  # `check` reports it.
            history = self.history()
            if with_edits(history) != history:
                self._update(with_edits)
                self.note_first_goals()

    def adopt(self, task: str) -> None:
        """Copies a task that is given by its path into the folder, and keeps any older file."""
        self.note_edits()
        source = self.catalog.file(task)
        if source is None or task in self.catalog.names():
            return
        loaded = self.catalog.load(task)
        known = self.catalog.file(loaded.name)
        if known is not None:
            before = self.catalog.load(loaded.name)
            if before == loaded:
                return
            if not known.is_relative_to(self._folder):
                raise InputError(f"{loaded.name} is the name of a shipped task. Rename {source}.")
            self.note_first_goals()
            backup = known.with_name(backup_name(known.name, names_in(self._folder)))
            write_atomically(backup, known.read_bytes())
            _log.warning("Task %s has changed. Its old file is now %s.", loaded.name, backup)
            if goal_of(before) != goal_of(loaded):
                _log.warning(
                    "The task has a new goal, so its earlier episodes are no longer learned from. "
                    "If they also reach the new goal, run: "
                    "robot-cl episodes task=%s set_success=true",
                    loaded.name,
                )
        write_atomically(known or self._folder / f"{loaded.name}.yaml", source.read_bytes())
        self.note_edits()

    def _update(self, change: Callable[[TaskHistory], TaskHistory]) -> None:
        path = self._history_path
        with contextlib.suppress(OSError):  # The workspace may be read-only, or its disk full.
            update_file(path, lambda data: change(TaskHistory.parse(data, path)).to_bytes())


def is_task_file(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def backup_name(name: str, taken: Collection[str]) -> str:
    """Returns the first free NAME.yaml.N.old, under which a replaced task file is kept."""
    names = (f"{name}.{number}.old" for number in itertools.count(1))
    return next(each for each in names if each not in taken)
