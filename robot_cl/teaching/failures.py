"""Finds the states from which a policy fails, for `teach` to return to."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from robot_cl.core import InputError, Policy, Task
from robot_cl.rollout.branching import branch, is_restorable
from robot_cl.rollout.episode import Attempt, RolloutConfig
from robot_cl.rollout.runner import run_simulated
from robot_cl.store import Episode

_REWIND_S = 0.5
"""By the time a teacher intervenes, the mistake has been made."""

_Start = tuple[str, int]


class FailureStarts:
    """Holds the step just before each intervention, and the first step of each other failure."""

    def __init__(self, rollout: RolloutConfig, task: Task) -> None:
        self._rollout, self._task = replace(rollout, teacher=None, recording=None), task
        self._starts: dict[_Start, Episode] = {}
        self._visits = Counter[_Start]()
        self._mastered: set[tuple[str, _Start]] = set()

    def __len__(self) -> int:
        return len(self._starts)

    def add(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            origin, labels = episode.origin, episode.labels
            if labels.task != self._task.name or labels.retired or origin.kind == "demonstration":
                continue
            if is_restorable(episode) != self._rollout.simulator:
                continue
            rewind = round(_REWIND_S * episode.spec.rate_hz)
            steps = [max(takeover.start - rewind, 0) for takeover in episode.interventions()]
            parent = origin.parent and (origin.parent["episode"], origin.parent["step"])
            if parent:
                self._visits[parent] += 1
            if not steps and labels.success is False:
                steps = [0]
            for step in steps:
                if step or parent not in self._starts:
                    self._starts[episode.id, step] = episode

    def choose(self, version: str, policy: Callable[[], Policy]) -> Attempt | None:
        """Returns the newest of the least used starts. A simulator checks that it still fails."""
        newest_first, simulator = reversed(self._starts), self._rollout.simulator
        for start in sorted(newest_first, key=self._visits.__getitem__):
            if (version, start) in self._mastered:
                continue
            try:
                attempt = branch(self._starts[start], start[1], self._task, simulator)
                rollout = replace(self._rollout, policy=policy)
                if not simulator or not run_simulated(rollout, [attempt])[0].success:
                    return attempt
            except InputError:  # The robot never moved, or the task's scene has changed since.
                pass
            self._mastered.add((version, start))
        return None
