"""Looks up the tasks, episodes and versions of one robot's folder."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from robot_cl.core import InputError, Task, check_name, unknown_name
from robot_cl.store import Episode, EpisodeStore
from robot_cl.workspace.exclusions import duplicates, outdated
from robot_cl.workspace.lineage import new_names, renamed, with_local_versions, withdrawn
from robot_cl.workspace.task_files import Catalog, TaskFiles
from robot_cl.workspace.versions import Version, VersionStore

DEFAULT = "workspace"
MAX_EPISODES = 1_000_000
MAX_SEED = 2**63 - 1

_MAX_INSTRUCTION_CHARACTERS = 1000


class Workspace:
    """A robot's folder of tasks, episodes and versions.

    Opening a workspace creates nothing. Its episodes are read once, so open it again to see later
    changes.

    Args:
        path: The folder, which need not exist yet.

    Attributes:
        path: The folder, as an absolute path.
        store: Reads and writes the episodes.
        versions: Reads and writes the versions, and promotes them.
        task_files: The workspace's own task files.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"workspace={path} is a file. Give a folder.")
        self.store = EpisodeStore(self.path)
        self.versions = VersionStore(self.path)
        self.task_files = TaskFiles(self.store)

    @property
    def catalog(self) -> Catalog:
        return self.task_files.catalog

    @functools.cached_property
    def episodes(self) -> list[Episode]:
        """All episodes with their present labels, oldest first, including the retired ones."""
        return self.as_seen(self.store.episodes())

    def as_seen(self, episodes: Sequence[Episode]) -> list[Episode]:
        """Marks duplicates and outdated episodes, and gives their versions their local names."""
        goal_now = functools.cache(self.task_files.editable_goal)
        reasons = duplicates(episodes)
        reasons |= outdated(episodes, goal_now, self.task_files.first_goals(episodes))
        if any(episode.origin.version for episode in episodes):
            episodes = with_local_versions(episodes, self.versions.versions())
        return [replace(e, left_out=reasons[e.id]) if e.id in reasons else e for e in episodes]

    def version(self, name: str | None = None) -> Version:
        """Returns the policy version with this name, or the current one.

        Its tasks have the names that they have now. Raises `InputError` if there is no such
        version.
        """
        return self.renamed(self.versions.get(name))

    def current(self) -> Version | None:
        """Returns the current version, or None if no version has been promoted."""
        return self.version() if self.versions.current() else None

    def renamed(self, version: Version) -> Version:
        """Returns the version with its tasks under their present names."""
        return renamed(version, self._new_names)

    def name_now(self, task: str) -> str:
        """Returns the present name of a task that may have been renamed."""
        return self._new_names.get(task, task)

    def ancestry(self, version: Version) -> list[Version]:
        """Returns the versions whose weights it continues, oldest first, and then itself."""
        return [*map(self.renamed, self.versions.ancestors(version)), version]

    def withdrawn(self) -> dict[str, list[str]]:
        """Returns, by version, the episodes that it learned from and that are no longer wanted."""
        return withdrawn(self.versions.versions(None), self.episodes, self.store.purged_ids())

    def select(self, task: str | None, episode: str | Sequence[str] | None) -> list[Episode]:
        """Returns the episodes that a verb's `task` and `episode` keys select."""
        if episode is None:
            selected = self.episodes
        else:
            ids = [episode] if isinstance(episode, str) else dict.fromkeys(episode)
            selected = self.as_seen([self.store.get(episode_id) for episode_id in ids])
        name = None if task is None else self.task(task).name
        return [each for each in selected if name in (None, each.labels.task)]

    def task_names(self) -> list[str]:
        return sorted({*self.catalog.names(), *self._unfiled_tasks})

    def task(self, task: str, instruction: str | None = None, may_be_new: bool = False) -> Task:
        """Returns a task that is shipped, has a file, or is known only from its episodes.

        Args:
            task: The task's name, or the path of its file.
            instruction: Replaces the task's own instruction.
            may_be_new: Whether an unknown name with an `instruction` makes a new real-world task.
        """
        if self.catalog.knows(task):
            found = self.catalog.load(task)
        elif task in self._unfiled_tasks:
            found = Task(task, self._unfiled_tasks[task])
        elif may_be_new and instruction is not None:
            found = Task(check_name("task", task), instruction)
        else:
            new = ' For a new real-world task, add instruction="...".' if may_be_new else ""
            raise InputError(f"{unknown_name('task', task, self.task_names())}{new}")
        if instruction is None:
            return found
        return replace(found, instruction=check_instruction(instruction))

    def adopt(self, task: str) -> None:
        """Copies a task given by its path into the workspace, where the gate will look for it."""
        self.task_files.adopt(task)

    @functools.cached_property
    def _new_names(self) -> dict[str, str]:
        return new_names(self.versions.versions(), self.episodes)

    @functools.cached_property
    def _unfiled_tasks(self) -> dict[str, str]:
        """The instruction of each task that versions or episodes mention."""
        tasks: dict[str, str] = {}
        for version in self.versions.versions():
            tasks |= {t: i for t, i in version.tasks.items() if t not in self._new_names}
        by_task: dict[str, list[Episode]] = {}
        for episode in self.episodes:
            by_task.setdefault(episode.labels.task, []).append(episode)
        for task, some in by_task.items():
            tasks[task] = self._usual_instruction([e for e in some if e.is_usable_demo] or some)
        return tasks

    def _usual_instruction(self, episodes: Sequence[Episode]) -> str:
        """Returns the most common instruction. In a tie, an unedited episode's wins."""
        counts = Counter(episode.labels.instruction for episode in episodes)
        most = max(counts.values())
        tied = [episode for episode in episodes if counts[episode.labels.instruction] == most]
        unedited = (e for e in tied if "instruction" not in self.store.labels.changes(e.id))
        return (tied[0] if len(tied) == most else next(unedited, tied[0])).labels.instruction


def check_instruction(instruction: str) -> str:
    """Returns the instruction without outer spaces, or raises if it cannot be stored."""
    if not instruction.strip() or len(instruction) > _MAX_INSTRUCTION_CHARACTERS:
        raise InputError(f"An instruction needs 1 to {_MAX_INSTRUCTION_CHARACTERS} characters.")
    if any("\ud800" <= character <= "\udfff" for character in instruction):
        raise InputError("The instruction is not valid text. Type it again, in UTF-8.")
    return instruction.strip()
