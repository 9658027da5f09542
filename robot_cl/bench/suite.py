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
from robot_cl.core import InputError, SimClock, Task, unknown_name
from robot_cl.core.text import as_name
from robot_cl.learn.code_digest import code_of
from robot_cl.parallel import Workers
from robot_cl.rollout.episode import Attempt
from robot_cl.rollout.recording import with_recording
from robot_cl.rollout.robots import is_simulator, rollout_config
from robot_cl.rollout.runner import roll_out, start_seed
from robot_cl.store import Episode, Origin
from robot_cl.store.locks import locked
from robot_cl.teaching.teachers import is_person, with_time_to_teach
from robot_cl.workspace.versions import fingerprint
from robot_cl.workspace.workspace import Workspace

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
        parts = [self.robot.node, self.teacher.node, code_of(self.robot, self.teacher)]
        key = fingerprint({"": [parts, repr((self.tasks, self.tuning))]})
        return self.home / "bench" / f"{as_name(self.name)}-{key[:6]}"

    def demonstrations(
        self, tasks: Sequence[Task], count: int, workers: Workers
    ) -> dict[str, list[Episode]]:
        """Records those that are missing. Every method and seed learns from the same ones."""
        with locked(self.workspace / ".recording"):
            return self._recorded(tasks, count, workers)

    def _recorded(
        self, tasks: Sequence[Task], count: int, workers: Workers
    ) -> dict[str, list[Episode]]:
        def stored() -> dict[tuple[str, int], Episode]:
            whole = (e for e in Workspace(self.workspace).episodes if not e.interrupted)
            return {(e.origin.task, e.origin.number): e for e in whole if e.origin.teacher}

        rollout, kind = replace(rollout_config(self.robot), teacher=self.teacher), "demonstration"
        origin, found = Origin(kind, "", teacher=self.teacher.name), stored()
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
        for name in (name for name, some in usable.items() if not some):
            raise InputError(
                f"The teacher gave no usable demonstration of {name}. Check the task with "
                "`robot-cl record`, or raise episodes=."
            )
        return usable


def listed(choice: str) -> dict[str, Any]:
    """Returns what a suite's config says, with its defaults, and its files found beside it."""
    part = config.compose(suite=choice)["suite"]
    for key in part.node.keys() - _DEFAULTS:
        raise unknown_name(f"key of the suite {part.name}", str(key), _DEFAULTS)
    said = _DEFAULTS | {key: value for key, value in part.node.items() if value is not None}
    if not said["tasks"] or not all(isinstance(said[key], list) for key in ("tasks", "tuning")):
        raise InputError(f"The suite {part.name} needs lists, such as `tasks: [goal_0, goal_1]`.")

    def near(name: object) -> str:
        is_file = str(name).lower().endswith((".yaml", ".yml"))
        return str(Path(choice).parent / Path(str(name)).expanduser()) if is_file else str(name)

    return {
        k: [*map(near, v)] if isinstance(v, list) and k in ("tasks", "tuning") else near(v)
        for k, v in said.items()
    }


def open_suite(workspace: Workspace, choice: str, overrides: Sequence[str]) -> Suite:
    """`overrides` are the robot's and the teacher's."""
    said, name = listed(choice), Path(choice).stem
    tasks, tuning = ([*map(workspace.task, said[key])] for key in ("tasks", "tuning"))
    for repeated, count in Counter(task.name for task in (*tasks, *tuning)).items():
        if count > 1:
            raise InputError(f"The suite {name} names {repeated} twice. Remove one.")
    for task in (task for task in (*tasks, *tuning) if not task.simulated):
        raise InputError(f"No simulator can judge {task.name}. Give it a goal, or take it out.")
    parts = config.compose(overrides, robot=said["robot"], teacher=said["teacher"])
    if not is_simulator(parts["robot"]) or is_person(parts["teacher"]):
        raise InputError("A suite needs a simulator as its robot, and a script as its teacher.")
    parts["robot"](clock=SimClock())
    tasks, tuning = (
        [with_time_to_teach(t, parts["teacher"]) for t in some] for some in (tasks, tuning)
    )
    suite = Suite(name, tasks, tuning, parts["robot"], parts["teacher"], workspace.path)
    for file in filter(None, map(workspace.catalog.file, (*said["tasks"], *said["tuning"]))):
        Workspace(suite.workspace).adopt(str(file))  # So that the other verbs find it there.
    return suite


def in_order(tasks: Sequence[Task], order: int) -> list[Task]:
    """Order 0 is the suite's own, and every other a fixed shuffle."""
    keys = [start_seed("order", order, place) for place in range(len(tasks))]
    return [tasks[place] for place in np.argsort(keys)] if order else [*tasks]
