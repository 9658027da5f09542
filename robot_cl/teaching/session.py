"""Decides, episode by episode, which version `teach` runs, from where, and when it asks."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from robot_cl.core import InputError, Task, unknown_name
from robot_cl.learn.loading import policy_maker
from robot_cl.rollout.episode import Attempt, RolloutConfig
from robot_cl.rollout.runner import start_seed
from robot_cl.store import Episode
from robot_cl.teaching.failures import Failures
from robot_cl.teaching.history import History
from robot_cl.teaching.supervisor import Supervisor
from robot_cl.workspace.instructions import known_words, plain, understands
from robot_cl.workspace.workspace import Workspace

_LEVELS = ("replay", "return", "guide")
_log = logging.getLogger(__name__)


class Course:
    """Follows whichever changed last: the workspace's current version, or one that it is given.

    Args:
        version: None begins with the current one. Only then are promotions followed.
        history: None never asks.
    """

    def __init__(
        self,
        workspace: Workspace,
        rollout: RolloutConfig,
        task: Task,
        version: str | None,
        level: str,
        history: History | None,
        device: str,
    ) -> None:
        if level not in _LEVELS:
            raise unknown_name("level", level, _LEVELS)
        self._versions, self._task, self._level = workspace.versions, task, level
        self._workspace, self._history, self._device = workspace, history, device
        self._guided = self._knows_words = False
        self._failures = None if level == "replay" else Failures(rollout, task)
        self.note(workspace.episodes)
        if self._failures is not None and not len(self._failures):
            raise InputError(
                f"level={level} needs a takeover or a failed rollout of {task.name} on such a "
                "robot. First `robot-cl run` it, or teach with level=replay."
            )
        self._current = self._versions.current() if version is None else None
        self.use(self._versions.get(version).name)

    def use(self, version: str) -> None:
        stored = self._versions.get(version)
        self.version, self.policy = version, policy_maker(self._versions, stored, self._device)
        words = plain(self._task.instruction)
        self._knows_words = understands(stored) or words in known_words(self._workspace, stored)
        if not self._knows_words:
            _log.info("%s has not learned this instruction, so the teacher begins.", version)

    @property
    def teacher_begins(self) -> bool:
        """Whether the teacher has control first. On unknown words, a policy might do anything."""
        return self._guided or not self._knows_words

    def take(self, learned: str) -> None:
        """If it passed, and another has become current meanwhile, the next attempt takes that."""
        self.use(learned)
        if self._current and (self._versions.gate_record(learned) or {}).get("verdict") == "pass":
            self._current = learned

    def note(self, episodes: Sequence[Episode]) -> None:
        for memory in (self._failures, self._history):
            if memory is not None:
                memory.add(episodes)

    def plan(self, supervisor: Supervisor, seed: int, number: int) -> Attempt:
        """Returns the next attempt, and sets the supervisor up for it."""
        self._follow_current()
        start, back = start_seed("correction", self._task.name, seed, number), None
        if self._failures is not None and not (
            back := self._failures.choose(self.version, self.policy)
        ):
            _log.info("%s fails from no known place, so this episode starts anew.", self.version)
        self._guided = back is not None and self._level == "guide"
        if self._history is not None:
            order = self._versions.order()
            supervisor.threshold = self._history.threshold(order, self.version, start)
        attempt = back or Attempt(self._task, start)
        origin = {**attempt.origin, "held_out": False}
        return self.updated(replace(attempt, number=number, origin=origin))

    def updated(self, attempt: Attempt) -> Attempt:
        """Gives it the version of this moment, which may change while the robot waits."""
        self._follow_current()
        origin = {**attempt.origin, "version": self.version}
        return replace(attempt, policy=self.policy, origin=origin)

    def _follow_current(self) -> None:
        if self._current and (current := self._versions.current()) and current != self._current:
            self._current = current
            if current != self.version:
                _log.info("%s is now current, so it takes the place of %s.", current, self.version)
            self.use(current)
