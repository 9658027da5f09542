"""A workspace as the ROS 2 nodes use it, over hours rather than for one command."""

import contextlib
import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from robot_cl.config import Part
from robot_cl.core import Policy, Spec, Task
from robot_cl.core.text import listed
from robot_cl.evaluate.rollouts import start_seed
from robot_cl.evaluate.run import Attempt
from robot_cl.store import Episode, EpisodeWriter, Origin
from robot_cl.workflows._rigs import label, policy_maker, start_writer, with_time_for
from robot_cl.workflows._teachers import with_time_to_teach
from robot_cl.workflows._workspace import Workspace, check_instruction

_log = logging.getLogger(__name__)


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

    def task(self, name: str, instruction: str, version: str | None) -> Task:
        """Finds a task by either, or takes the version's last. Other words make a new one."""
        opened = Workspace(self._path)
        chosen = None if version is None else self._versions.get(version)
        if instruction:
            instruction = check_instruction(instruction)
        if instruction and not name:
            known = {opened.task(each).instruction: each for each in opened.task_names()}
            known |= {said: each for each, said in (chosen.tasks if chosen else {}).items()}
            if instruction in known.values():
                name, instruction = instruction, ""
            else:
                words = re.findall(r"[^\W_]+", instruction.lower())
                name = known.get(instruction) or "_".join(words)[:60] or "task"
        name = name or (chosen.task if chosen else "")
        task = opened.task(name, instruction or None, may_be_new=True)
        opened.adopt(name)
        if chosen is not None and task.instruction not in chosen.tasks.values():
            knows = listed([repr(said) for said in chosen.tasks.values()], 5)
            _log.warning("%s has not learned %r. It knows %s.", version, task.instruction, knows)
        return task if chosen is None else with_time_for(task, chosen)

    def for_teacher(self, task: Task, teacher: Part) -> Task:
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
