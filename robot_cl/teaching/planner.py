"""Decides, episode by episode, which version `teach` runs, from where, and when it asks."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from robot_cl.core import InputError, Task
from robot_cl.learn.loading import policy_maker
from robot_cl.rollout.episode import Attempt, RolloutConfig
from robot_cl.rollout.runner import start_seed
from robot_cl.store import Episode
from robot_cl.teaching.failures import FailureStarts
from robot_cl.teaching.history import ReviewHistory
from robot_cl.teaching.supervisor import Supervisor
from robot_cl.workspace.instructions import known_words, plain, understands
from robot_cl.workspace.workspace import Workspace

_log = logging.getLogger(__name__)


class EpisodePlanner:
    """Plans episodes with the current version or a learned one, whichever is newer.

    Args:
        version: With None, it begins with the current version and follows promotions.
        history: With None, the policy never asks.
    """

    def __init__(
        self,
        workspace: Workspace,
        rollout: RolloutConfig,
        task: Task,
        *,
        version: str | None,
        level: str,
        history: ReviewHistory | None,
        device: str,
    ) -> None:
        self.workspace, self.rollout, self.task = workspace, rollout, task
        self._versions, self._level = workspace.versions, level
        self.history, self._device = history, device
        self._guided = self._knows_words = False
        self._failures = None if level == "replay" else FailureStarts(rollout, task)
        self.add(workspace.episodes)
        if self._failures is not None and not len(self._failures):
            raise InputError(
                f"level={level} needs an intervention or a failed rollout of {task.name} on this "
                "kind of robot. First `robot-cl run` it, or teach with level=replay."
            )
        self._current = self._versions.current() if version is None else None
        self.use(self._versions.get(version).name)

    def use(self, version: str) -> None:
        stored = self._versions.get(version)
        self.version, self.policy = version, policy_maker(self._versions, stored, self._device)
        words = plain(self.task.instruction)
        self._knows_words = understands(stored) or words in known_words(self.workspace, stored)
        if not self._knows_words:
            _log.info("%s has not learned this instruction, so the teacher begins.", version)

    @property
    def teacher_begins(self) -> bool:
        """Whether the teacher has control first. A new instruction makes a policy unpredictable."""
        return self._guided or not self._knows_words

    def use_learned(self, learned: str) -> None:
        """Switches to a new version, unless it was promoted and has been replaced since."""
        self.use(learned)
        if self._current and (self._versions.gate_record(learned) or {}).get("verdict") == "pass":
            self._current = learned

    def add(self, episodes: Sequence[Episode]) -> None:
        for memory in (self._failures, self.history):
            if memory is not None:
                memory.add(episodes)

    def plan(self, supervisor: Supervisor, seed: int, number: int) -> Attempt:
        """Returns the next attempt, and sets the supervisor up for it."""
        self._follow_current()
        start, back = start_seed("correction", self.task.name, seed, number), None
        if self._failures is not None:
            back = self._failures.choose(self.version, self.policy)
            if back is None:
                _log.info("%s has no known failure left, so a new scene is used.", self.version)
        self._guided = back is not None and self._level == "guide"
        if self.history is not None:
            order = self._versions.order()
            supervisor.threshold = self.history.threshold(order, self.version, start)
        attempt = back or Attempt(self.task, start)
        origin = {**attempt.origin, "held_out": False}
        return self.updated(replace(attempt, number=number, origin=origin))

    def updated(self, attempt: Attempt) -> Attempt:
        """Returns the attempt with the latest version, which may change while the robot waits."""
        self._follow_current()
        origin = {**attempt.origin, "version": self.version}
        return replace(attempt, policy=self.policy, origin=origin)

    def _follow_current(self) -> None:
        if self._current and (current := self._versions.current()) and current != self._current:
            self._current = current
            if current != self.version:
                _log.info("%s is now current, so it takes the place of %s.", current, self.version)
            self.use(current)
