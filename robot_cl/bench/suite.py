"""A suite's tasks, and the workspace that holds its demonstrations."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from robot_cl import config
from robot_cl.config import Config
from robot_cl.core import InputError, Task, check_count, unknown_name
from robot_cl.core.text import as_name
from robot_cl.learn.code_digest import code_of
from robot_cl.parallel import Workers
from robot_cl.rollout.episode import Attempt
from robot_cl.rollout.recording import with_recording
from robot_cl.rollout.robots import is_simulator, rollout_config, simulator_spec
from robot_cl.rollout.runner import roll_out, start_seed
from robot_cl.store import Episode, Origin
from robot_cl.store.locks import locked
from robot_cl.teaching.teachers import is_person, with_time_to_teach
from robot_cl.workspace.versions import fingerprint
from robot_cl.workspace.workspace import Workspace

_DEFAULT_TASKS = 5
_DEFAULTS: dict[str, Any] = {"tasks": [], "tuning": [], "robot": "sim", "teacher": "scripted"}


@dataclass(frozen=True)
class Suite:
    name: str
    tasks: list[Task]
    tuning: list[Task]
    robot: Config
    teacher: Config
    home: Path
    """The user's workspace. The benchmark's episodes and versions are kept apart from theirs."""

    @functools.cached_property
    def workspace(self) -> Path:
        configs = [self.robot.node, self.teacher.node, code_of(self.robot, self.teacher)]
        key = fingerprint({"": [configs, repr((self.tasks, self.tuning))]})
        return self.home / "bench" / f"{as_name(self.name)}-{key[:6]}"

    def select(self, count: int | None, tunes: bool) -> tuple[list[Task], list[Task]]:
        """Returns the first `count` tasks to report, and as many to tune on if it `tunes`."""
        count = min(_DEFAULT_TASKS, len(self.tasks)) if count is None else count
        check_count("tasks", count, 1, len(self.tasks))
        if tunes and not self.tuning:
            raise InputError(f"To tune, give the suite {self.name} a list of `tuning` tasks.")
        return self.tasks[:count], self.tuning[: count if tunes else 0]

    def demonstrations(
        self, tasks: Sequence[Task], count: int, workers: Workers
    ) -> dict[str, list[Episode]]:
        """Returns each task's demonstrations, which all runs share. It records missing ones."""

        def stored() -> dict[tuple[str, int], Episode]:
            whole = (e for e in Workspace(self.workspace).episodes if not e.interrupted)
            return {(e.origin.task, e.origin.number): e for e in whole if e.origin.teacher}

        rollout, kind = replace(rollout_config(self.robot), teacher=self.teacher), "demonstration"
        origin = Origin(kind, "", teacher=self.teacher.name)
        with locked(self.workspace / ".recording"):
            found = stored()
            missing = [
                Attempt(task, start_seed(kind, task.name, 0, n), n)
                for task in tasks
                for n in range(count)
                if (task.name, n) not in found
            ]
            if missing:
                rollout = with_recording(Workspace(self.workspace), rollout, self.robot, origin)
                roll_out([(rollout, missing)], "Recording demonstrations", workers)
                found = stored()
        usable = {
            task.name: [e for n in range(count) if (e := found[task.name, n]).for_training]
            for task in tasks
        }
        if failed := [name for name, some in usable.items() if not some]:
            raise InputError(
                f"The teacher gave no usable demonstration of {failed[0]}. Check the task with "
                "`robot-cl record`, or raise episodes=."
            )
        return usable


def read_suite(choice: str) -> dict[str, Any]:
    """Returns what a suite's config says, with its defaults, and its files found beside it."""
    suite = config.compose(suite=choice)["suite"]
    for key in suite.node:
        if key not in _DEFAULTS:
            raise unknown_name(f"key of the suite {suite.name}", str(key), _DEFAULTS)
    fields = _DEFAULTS | {key: value for key, value in suite.node.items() if value is not None}
    if not fields["tasks"] or not all(isinstance(fields[key], list) for key in ("tasks", "tuning")):
        raise InputError(f"The suite {suite.name} needs lists, such as `tasks: [goal_0, goal_1]`.")

    def near(name: object) -> str:
        is_file = str(name).lower().endswith((".yaml", ".yml"))
        return str(Path(choice).parent / Path(str(name)).expanduser()) if is_file else str(name)

    lists = {key: [near(name) for name in fields[key]] for key in ("tasks", "tuning")}
    return lists | {key: near(fields[key]) for key in ("robot", "teacher")}


def open_suite(workspace: Workspace, choice: str, overrides: Sequence[str]) -> Suite:
    """Loads and checks a suite. `overrides` are for its robot and its teacher."""
    fields, name = read_suite(choice), Path(choice).stem
    tasks, tuning = ([*map(workspace.task, fields[key])] for key in ("tasks", "tuning"))
    for repeated, count in Counter(task.name for task in (*tasks, *tuning)).items():
        if count > 1:
            raise InputError(f"The suite {name} names {repeated} twice. Remove one.")
    if real := [task.name for task in (*tasks, *tuning) if not task.simulated]:
        raise InputError(f"No simulator can judge {real[0]}. Give it a goal, or take it out.")
    configs = config.compose(overrides, robot=fields["robot"], teacher=fields["teacher"])
    if not is_simulator(configs["robot"]) or is_person(configs["teacher"]):
        raise InputError("A suite needs a simulator as its robot, and a script as its teacher.")
    simulator_spec(configs["robot"])
    tasks, tuning = (
        [with_time_to_teach(t, configs["teacher"]) for t in some] for some in (tasks, tuning)
    )
    suite = Suite(name, tasks, tuning, configs["robot"], configs["teacher"], workspace.path)
    for file in filter(None, map(workspace.catalog.file, (*fields["tasks"], *fields["tuning"]))):
        Workspace(suite.workspace).adopt(str(file))  # So that the other verbs find it there.
    return suite


def in_order(tasks: Sequence[Task], order: int) -> list[Task]:
    """Returns the tasks in the suite's own order if `order` is 0, or else in a fixed shuffle."""
    keys = [start_seed("order", order, place) for place in range(len(tasks))]
    return [tasks[place] for place in np.argsort(keys)] if order else [*tasks]
