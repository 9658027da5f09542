"""Finds tasks by name or path."""

from pathlib import Path

from robot_cl.core import InputError, unknown_name
from robot_cl_sim.task import SimTask
from robot_cl_sim.task_file import read_task

_SHIPPED = Path(__file__).parent / "tasks"
_SUFFIXES = (".yaml", ".yml")


class TaskCatalog:
    """The shipped tasks and those in `folder`, which take precedence."""

    def __init__(self, folder: str | Path | None = None) -> None:
        self._folders = [_SHIPPED] if folder is None else [_SHIPPED, Path(folder)]

    def names(self) -> list[str]:
        return sorted(self._files())

    def load(self, task: str) -> SimTask:
        """Reads the task with this name, or in the YAML file at this path."""
        return self._load(task, ())

    def _load(self, task: str, borrowers: tuple[Path, ...]) -> SimTask:
        by_path = task.lower().endswith(_SUFFIXES)
        if by_path and borrowers:
            raise InputError("`scene` takes the name of a task, not a file.")
        files = self._files()
        if not by_path and task not in files:
            raise unknown_name("task", task, files)
        path = Path(task).expanduser() if by_path else files[task]
        if path in borrowers:
            raise InputError(f"the scene of {task} leads back to itself.")
        loaded = read_task(path, lambda name: self._load(name, (*borrowers, path)))
        if not by_path and loaded.name != task:
            raise InputError(f"{path} holds the task {loaded.name}. Rename it {loaded.name}.yaml.")
        return loaded

    def _files(self) -> dict[str, Path]:
        return {
            path.stem: path
            for folder in self._folders
            for path in sorted(folder.glob("[!.]*"))
            if path.suffix.lower() in _SUFFIXES
        }
