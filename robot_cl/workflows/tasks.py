"""The `tasks` verb."""

from dataclasses import dataclass
from pathlib import Path

from robot_cl.bench.suite import read_suite
from robot_cl.core import InputError
from robot_cl.core.text import table
from robot_cl.workspace.workspace import DEFAULT, Workspace


@dataclass(frozen=True)
class TaskRow:
    name: str
    instruction: str
    simulated: bool
    path: Path | None


@dataclass(frozen=True)
class TaskList:
    tasks: list[TaskRow]

    def __str__(self) -> str:
        rows = [(task.name, task.simulated, task.instruction) for task in self.tasks]
        return table(("task", "simulated", "instruction"), rows)


def tasks(
    task: str | None = None, *, suite: str | None = None, workspace: str | Path = DEFAULT
) -> TaskList:
    """Lists the built-in tasks, the workspace's own task files, and any task that has episodes.

    Args:
        task: Lists only this task. To check a task file, give the path of that YAML file.
        suite: Lists only the tasks of this suite: spatial, object, goal, long, realistic, metaworld
            or a YAML file.
    """
    opened = Workspace(workspace)
    if task is not None and suite is not None:
        raise InputError("Give task= or suite=, not both.")
    if suite:
        names = read_suite(suite)["tasks"]
    elif task is not None:
        names = [task]
    else:
        names = opened.task_names()
    rows = []
    for name in names:
        found, path = opened.task(name), opened.catalog.file(name)
        rows.append(TaskRow(found.name, found.instruction, found.simulated, path))
    return TaskList(rows)
