"""Self-imitation, which selects and weights the steps of the policy's own successes."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, cast

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import Actor, Floats
from robot_cl.core.settings import between, checked
from robot_cl.learn.data.selection import Selection
from robot_cl.store import Episode
from robot_cl.store.records import Judgement

_MIN_WEIGHT = 0.02
"""A step with less weight is not worth loading."""
_AFTER_DONE_S = 0.5
"""A reward model sees a task done a little early, such as before the gripper has let go."""


@checked("method.experience")
@dataclass(frozen=True)
class Experience:
    """Weights the policy's own successes. The unit of time is a demonstration's usual length."""

    share: Annotated[float, between(0, 0.99)] = 0.6
    """The policy's own successes make up at most this fraction of a task's draws."""
    slack: Annotated[float, between(0, 1000)] = 0.2
    """A step has full weight if its episode ended at most this much later than the reward model's
    progress at that step predicted."""
    temperature: Annotated[float, between(0.001, 1e6)] = 0.15
    """Beyond `slack`, a step's weight falls by a factor of e for each delay of this length."""
    return_temperature: Annotated[float, between(0.01, 1e6)] = 0.5
    """A success whose return is this fraction below the best has 1/e of the best one's weight."""
    discount: Annotated[float, between(0.001, 1)] = 0.7
    """The return of a success is multiplied by this factor for each unit of time that it took."""
    half_life: Annotated[float, between(1, 1e12)] = 40.0
    """The weight of a success halves after this many later successes."""
    hindsight: bool = True
    """Whether a failure counts as a success of another task that the reward model saw done."""

    def selections(
        self,
        episodes: Sequence[Episode],
        instructions: Mapping[str, str],
        usual_s: Mapping[str, float],
    ) -> list[Selection]:
        """Returns the steps worth imitating, with their weights.

        Args:
            instructions: The instruction of each task that is being learned.
            usual_s: The usual length of each task's demonstrations, in seconds.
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
                selections.append(self._selection(episode, usual, weight))
        return selections

    def advantages(self, episode: Episode, usual_s: float) -> Floats:
        """Returns, for each step, how much sooner the success came than the reward model expected.

        The steps that led to a mistake get values well below 0. Those of the recovery do not.
        """
        taken = _counted(episode)[::-1].cumsum()[::-1] / episode.spec.rate_hz / usual_s
        advantages: Floats = 1 + self.slack - progress_of(episode) - taken
        return advantages

    def beside(self, weights: Floats, taught: float) -> Floats:
        """Scales a task's weights to at most `share` of its draws, given the sum of the others."""
        most = self.share / (1 - self.share) * taught
        return weights * min(most / weights.sum(), 1) if taught else weights

    def _by_return(self, successes: Sequence[Episode], usual_s: float) -> Floats:
        """Returns each success's weight, by trajectory weighting (Hong et al., 2023).

        Later successes count more, as earlier ones hold mistakes that the policy has unlearned.
        """
        lengths = np.array([_driven_s(episode) / usual_s for episode in successes])
        # A branch starts with part of the task already done.
        lengths += [progress_of(episode)[0] for episode in successes]
        returns = self.discount**lengths
        weights: Floats = np.exp((returns / returns.max() - 1) / self.return_temperature)
        weights *= 0.5 ** (np.arange(len(successes))[::-1] / self.half_life)
        relative: Floats = (weights / weights.max()).clip(_MIN_WEIGHT)
        return relative

    def _selection(self, episode: Episode, usual_s: float, weight: float) -> Selection:
        weights = np.exp(np.minimum(self.advantages(episode, usual_s), 0) / self.temperature)
        weights[episode.read("steps/actor") == Actor.HOLD] = 0
        weights[_done_at(episode) + math.ceil(_AFTER_DONE_S * episode.spec.rate_hz) :] = 0
        if interventions := episode.interventions():  # Up to there, the teacher made it succeed.
            weights[: interventions[-1].stop] = 0
        steps = episode.usable_steps("executed")
        only = steps[weights[steps] >= _MIN_WEIGHT]
        return Selection(episode, "executed", only, "experience", weights=weight * weights)


def _done_at(episode: Episode) -> int:
    judged, last = episode.labels.judged, episode.steps - 1
    return judged.get("done_at", last) if judged else last


def _counted(episode: Episode) -> NDArray[np.bool_]:
    """Marks the steps that the task took: the robot moved, and it was not yet done."""
    moved: NDArray[np.bool_] = episode.read("steps/actor") != Actor.HOLD
    moved[_done_at(episode) + 1 :] = False
    return moved


def _driven_s(episode: Episode) -> float:
    return float(_counted(episode).sum() / episode.spec.rate_hz)


def progress_of(episode: Episode) -> Floats:
    """Returns the share of the task that a reward model saw done at each step, or zeros."""
    judged = episode.labels.judged
    curve = (judged.get("progress") if judged else None) or [0.0]
    places = np.linspace(0, len(curve) - 1, episode.steps)
    progress: Floats = np.interp(places, np.arange(len(curve)), curve).clip(0, 1)
    return progress


def in_hindsight(episode: Episode, instructions: Mapping[str, str]) -> Episode:
    """Returns a failure as a success of another task, if a reward model saw that one done."""
    judged = episode.labels.judged
    instead = judged.get("instead") if judged else None
    if episode.labels.outcome or not instead or instead["task"] not in instructions:
        return episode
    task = instead["task"]
    judgement = cast(Judgement, {**instead, "success": True})  # It is never stored.
    labels = replace(
        episode.labels, task=task, instruction=instructions[task], success=None, judgement=judgement
    )
    return replace(episode, labels=labels)
