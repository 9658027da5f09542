"""Finds the places where a policy fails, for `teach` to return to."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from robot_cl.core import InputError, Policy, Task
from robot_cl.rollout.branching import branch, is_restorable
from robot_cl.rollout.episode import Attempt, RolloutConfig
from robot_cl.rollout.runner import run_simulated
from robot_cl.store import Episode

_REWIND_S = 0.5
"""By the time a teacher steps in, the mistake has been made."""

_Place = tuple[str, int]


class Failures:
    """Those are shortly before each takeover, and the start of each episode that failed unaided."""

    def __init__(self, rollout: RolloutConfig, task: Task) -> None:
        self._rollout, self._task = replace(rollout, teacher=None, recording=None), task
        self._episodes: dict[str, Episode] = {}
        self._places: dict[_Place, None] = {}
        self._visits = Counter[_Place]()
        self._mastered: set[tuple[str, _Place]] = set()

    def __len__(self) -> int:
        return len(self._places)

    def add(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            origin, labels = episode.origin, episode.labels
            fits = (
                labels.task == self._task.name and is_restorable(episode) == self._rollout.simulator
            )
            if not fits or labels.retired or origin.kind == "demonstration":
                continue
            self._episodes[episode.id] = episode
            rewind = round(_REWIND_S * episode.spec.rate_hz)
            steps = [max(takeover.start - rewind, 0) for takeover in episode.takeovers()]
            parent = origin.parent and (origin.parent["episode"], origin.parent["step"])
            if parent:
                self._visits[parent] += 1
            for step in steps or [0] * (labels.success is False):
                if step or parent not in self._places:
                    self._places[episode.id, step] = None

    def choose(self, version: str, policy: Callable[[], Policy]) -> Attempt | None:
        """Returns the newest of the least visited. A simulator first checks that it still fails."""
        newest_first = reversed(self._places)
        for place in sorted(newest_first, key=self._visits.__getitem__):
            if (version, place) in self._mastered:
                continue
            try:
                attempt = branch(
                    self._episodes[place[0]], place[1], self._task, self._rollout.simulator
                )
                rollout = replace(self._rollout, policy=policy)
                if not rollout.simulator or not run_simulated(rollout, [attempt])[0].success:
                    return attempt
            except InputError:  # It never moved, or its scene has been changed since.
                pass
            self._mastered.add((version, place))
        return None
