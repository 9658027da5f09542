"""Self-imitation: which of the robot's own steps are learned from, and how much each counts."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import Actor, Floats, check_range
from robot_cl.learn.data.selection import Selection
from robot_cl.store import Episode

_LEAST_WEIGHT = 0.02
"""A step below this is not worth loading."""
_AFTER_DONE_S = 0.5
"""A critic sees a task done a little early, as before the gripper has let go."""


@dataclass(frozen=True)
class Experience:
    """method/balanced.yaml explains each."""

    share: float = 0.6
    slack: float = 0.2
    temperature: float = 0.15
    return_temperature: float = 0.5
    discount: float = 0.7
    half_life: float = 40.0
    hindsight: bool = True

    def __post_init__(self) -> None:
        check_range("method.experience.share", self.share, 0, 0.99)
        check_range("method.experience.slack", self.slack, 0, 1000)
        check_range("method.experience.temperature", self.temperature, 0.001, 1e6)
        check_range("method.experience.return_temperature", self.return_temperature, 0.01, 1e6)
        check_range("method.experience.half_life", self.half_life, 1, 1e12)
        check_range("method.experience.discount", self.discount, 0.001, 1)

    def lessons(
        self,
        episodes: Sequence[Episode],
        instructions: Mapping[str, str],
        usual_s: Mapping[str, float],
    ) -> list[Selection]:
        """Returns the steps worth imitating, with their weights.

        Args:
            instructions: Of the tasks being learned.
            usual_s: How long each task's demonstrations take.
        """
        by_task: dict[str, list[Episode]] = {}
        # Not by id or time, which differ between two runs with the same seed.
        for episode in sorted(episodes, key=lambda e: (e.origin.task, e.origin.number, e.id)):
            if self.hindsight:
                episode = in_hindsight(episode, instructions)
            if episode.labels.outcome and episode.labels.task in instructions:
                by_task.setdefault(episode.labels.task, []).append(episode)
        selections = []
        for task, successes in by_task.items():
            usual = usual_s.get(task) or statistics.median(map(_driven_s, successes)) or 1
            weights = self._by_return(successes, usual)
            for episode, weight in zip(successes, weights, strict=True):
                selections.append(self._lesson(episode, usual, weight))
        return selections

    def advantages(self, episode: Episode, usual_s: float) -> Floats:
        """Returns how much sooner than the critic expected each step of a success led to the end.

        The unit is a demonstration's length. The steps that led into a fumble come out well
        below 0, and those that mended it do not.
        """
        taken = _counted(episode)[::-1].cumsum()[::-1] / episode.spec.rate_hz / usual_s
        advantages: Floats = 1 + self.slack - progress_of(episode) - taken
        return advantages

    def beside(self, weights: Floats, taught: float) -> Floats:
        """Scales a task's weights to at most `share` of its draws, given the sum of the others."""
        most = self.share / (1 - self.share) * taught
        return weights * min(most / weights.sum(), 1) if taught else weights

    def _by_return(self, successes: Sequence[Episode], usual_s: float) -> Floats:
        """Trajectory weighting (Hong et al., 2023), with a failure's return of 0 as the lowest.

        Later successes count more, as earlier ones hold more of the errors since unlearned.
        """
        lengths = np.array([_driven_s(episode) / usual_s for episode in successes])
        # A branch had part of the way done for it.
        lengths += [progress_of(episode)[0] for episode in successes]
        returns = self.discount**lengths
        weights: Floats = np.exp((returns / returns.max() - 1) / self.return_temperature)
        weights *= 0.5 ** (np.arange(len(successes))[::-1] / self.half_life)
        relative: Floats = (weights / weights.max()).clip(_LEAST_WEIGHT)
        return relative

    def _lesson(self, episode: Episode, usual_s: float, weight: float) -> Selection:
        weights = np.exp(np.minimum(self.advantages(episode, usual_s), 0) / self.temperature)
        weights[episode.read("steps/actor") == Actor.HOLD] = 0
        weights[_done_at(episode) + math.ceil(_AFTER_DONE_S * episode.spec.rate_hz) :] = 0
        if takeovers := episode.takeovers():  # Up to there, the teacher made it succeed.
            weights[: takeovers[-1].stop] = 0
        steps = episode.usable_steps("executed")
        only = steps[weights[steps] >= _LEAST_WEIGHT]
        return Selection(episode, "executed", only, "experience", weights=weight * weights)


def _done_at(episode: Episode) -> int:
    return int((episode.labels.judged or {}).get("done_at", episode.steps - 1))


def _counted(episode: Episode) -> NDArray[np.bool_]:
    """Marks the steps that the task took: the robot moved, and it was not yet done."""
    moved: NDArray[np.bool_] = episode.read("steps/actor") != Actor.HOLD
    moved[_done_at(episode) + 1 :] = False
    return moved


def _driven_s(episode: Episode) -> float:
    return float(_counted(episode).sum() / episode.spec.rate_hz)


def progress_of(episode: Episode) -> Floats:
    """Returns the share of the task that a critic saw done at each step, or zeros."""
    curve = (episode.labels.judged or {}).get("progress") or [0.0]
    places = np.linspace(0, len(curve) - 1, episode.steps)
    progress: Floats = np.interp(places, np.arange(len(curve)), curve).clip(0, 1)
    return progress


def in_hindsight(episode: Episode, instructions: Mapping[str, str]) -> Episode:
    """Returns a failure as a success of another task, if a critic saw that one done."""
    instead = (episode.labels.judged or {}).get("instead")
    if episode.labels.outcome or not instead or instead["task"] not in instructions:
        return episode
    task = instead["task"]
    judgement = instead | {"success": True}
    labels = replace(
        episode.labels, task=task, instruction=instructions[task], success=None, judgement=judgement
    )
    return replace(episode, labels=labels)
