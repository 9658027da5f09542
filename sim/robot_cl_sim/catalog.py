"""Finds tasks by name or path."""

from pathlib import Path

from robot_cl.core import InputError, unknown_name
from robot_cl_sim.suites import generated_tasks
from robot_cl_sim.task import SimTask
from robot_cl_sim.task_file import read_task

_SHIPPED = Path(__file__).parent / "tasks"
_SUITES = [_SHIPPED / "metaworld", _SHIPPED / "realistic", _SHIPPED / "gym"]
_SUFFIXES = (".yaml", ".yml")


class TaskCatalog:
    """The shipped tasks, the suites' and those in `folder`, which take precedence."""

    def __init__(self, folder: str | Path | None = None) -> None:
        self._folders = [_SHIPPED] if folder is None else [_SHIPPED, Path(folder)]

    def names(self) -> list[str]:
        """Returns the names of the task files, without the suites' many tasks."""
        return sorted(_files_in(self._folders))

    def knows(self, task: str) -> bool:
        return self.file(task) is not None or task in generated_tasks()

    def load(self, task: str) -> SimTask:
        """Reads the task with this name, or in the YAML file at this path."""
        return self._load(task, ())

    def file(self, task: str) -> Path | None:
        """Returns the file that a name or a path stands for, if any."""
        if _is_path(task):
            return Path(task).expanduser()
        return _files_in(self._folders).get(task) or _files_in(_SUITES).get(task)

    def _load(self, task: str, loading: tuple[Path, ...]) -> SimTask:
        by_path = _is_path(task)
        if by_path and loading:
            raise InputError("`scene` takes the name of a task, not a file.")
        if (path := self.file(task)) is None:
            if task in generated_tasks():
                return generated_tasks()[task]
            raise unknown_name("task", task, self.names())
        if path in loading:
            raise InputError(f"the scene of {task} leads back to itself.")
        loaded = read_task(path, lambda name: self._load(name, (*loading, path)))
        if not by_path and loaded.name != task:
            raise InputError(f"{path} holds the task {loaded.name}. Rename it {loaded.name}.yaml.")
        return loaded


def _files_in(folders: list[Path]) -> dict[str, Path]:
    return {
        path.stem: path
        for folder in folders
        for path in sorted(folder.glob("[!.]*"))
        if path.suffix.lower() in _SUFFIXES
    }


def _is_path(task: str) -> bool:
    return task.lower().endswith(_SUFFIXES)
