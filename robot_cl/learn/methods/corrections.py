"""What is learned from episodes in which a teacher stepped in, and how much each step counts.

The classes of steps follow Sirius (Liu et al., 2023), and the priorities ASkDAgger's PIER.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import JOINTS, Actor, Floats, Review, check_range
from robot_cl.learn.data.idle import busy_steps
from robot_cl.learn.data.selection import Selection
from robot_cl.store import Episode

_LEAST_PRIORITY = 0.1


@dataclass(frozen=True)
class Corrections:
    """method/balanced.yaml explains each."""

    share: float = 0.5
    max_weight: float = 10.0
    autonomous: float = 0.0
    lead_s: float = 1.0
    lead_weight: float = 0.02
    mix: float = 0.5
    base: float = 10.0
    alpha: float = 1.5
    beta: float = 0.5

    def __post_init__(self) -> None:
        ranges = {"share": (0, 0.99), "max_weight": (1, 1e6), "lead_s": (0, 600), "alpha": (0, 10)}
        for key, value in vars(self).items():
            low, high = (1.01, 1e6) if key == "base" else ranges.get(key, (0, 1))
            check_range(f"method.corrections.{key}", value, low, high)

    def lessons(self, episode: Episode, instructions: Mapping[str, str]) -> list[Selection]:
        """Splits an episode by the kind of step. `instructions` are of the tasks being learned."""
        actors, takeovers = episode.read("steps/actor"), episode.takeovers()
        imitated = episode.read("steps/target").copy()
        imitated[_failed_takeover(episode)] = np.nan
        accepted = (actors == Actor.POLICY) & _is_known(imitated)
        autonomous = (actors == Actor.POLICY) & ~accepted
        autonomous &= bool(self.autonomous and episode.labels.outcome)
        imitated[autonomous] = episode.read("steps/executed")[autonomous]

        lead, by_policy = np.zeros(episode.steps, bool), np.flatnonzero(actors == Actor.POLICY)
        for takeover in takeovers:
            before = by_policy[by_policy < takeover.start][::-1]
            lead[before[: math.ceil(self.lead_s * episode.spec.rate_hz)]] = True
        # The chunks of better steps stop short of these.
        trusted = np.where(lead[:, None], np.nan, imitated)

        usable = np.isin(np.arange(episode.steps), episode.usable_steps("executed"))
        kinds = {
            "correction": (taught_steps(episode), trusted),
            "accepted": (accepted & ~lead, trusted),
            "autonomous": (autonomous & ~lead, trusted),
            "lead": ((accepted | autonomous) & lead, imitated),
        }
        own = [
            Selection(episode, only=np.flatnonzero(steps & usable), kind=kind, imitated=actions)
            for kind, (steps, actions) in kinds.items()
        ]
        return own + _relabelled(episode, instructions)

    def emphasis(
        self, selections: Sequence[Selection], updates: Mapping[str | None, int]
    ) -> tuple[Floats, Floats]:
        """Returns how often to draw each of one task's samples, and the weight of its loss.

        Args:
            updates: Each version's place in the order in which they were made, from 1.
        """
        weights = {"autonomous": self.autonomous, "lead": self.lead_weight}
        taught = sum(len(s) for s in selections if s.kind == "correction")
        rest = sum(len(s) * weights.get(s.kind, 1) for s in selections) - taught
        wanted = self.share / (1 - self.share) * rest / max(taught, 1)
        weights["correction"] = min(max(wanted, 1), self.max_weight)
        draws = np.concatenate([np.full(len(s), weights.get(s.kind, 1.0)) for s in selections])

        uncertainty, feedback = np.hstack([_answers(selection) for selection in selections])
        newest = max(updates.values(), default=1)
        made = [updates.get(selection.episode.origin.version, newest) for selection in selections]
        age = 1 - np.repeat(made, [*map(len, selections)]) / newest
        scaled = self.priorities(uncertainty, age, feedback) ** self.alpha
        losses = scaled**-self.beta
        draws = draws * scaled
        # Not over the largest weight, as in the paper: that would tilt a batch to other tasks.
        return draws, losses * draws.sum() / (draws @ losses) if draws.any() else losses

    def priorities(self, uncertainty: Floats, age: Floats, feedback: Floats) -> Floats:
        """Nears 2 for a recent, confident mistake, and 0 for a recent, confident success."""
        mixed = self.mix * uncertainty / (uncertainty.max() or 1) + (1 - self.mix) * age
        priorities: Floats = 1 - feedback * (self.base ** (1 - mixed) - 1) / (self.base - 1)
        return priorities.clip(_LEAST_PRIORITY)


def taught_steps(episode: Episode) -> NDArray[np.bool_]:
    """Marks the teacher's steps that are worth imitating."""
    targets = episode.read("steps/target")
    taught: NDArray[np.bool_] = (episode.read("steps/actor") == Actor.TEACHER) & _is_known(targets)
    taught[_failed_takeover(episode)] = False
    if episode.origin.led:  # A person who has taken over often thinks first.
        taught &= busy_steps(episode.spec, targets, episode.seen(JOINTS))
    return taught


def _failed_takeover(episode: Episode) -> range:
    """Returns the steps of a teacher who had control when the episode failed."""
    if episode.labels.outcome is not False or not (takeovers := episode.takeovers()):
        return range(0)
    handed_back = Actor.POLICY in episode.read("steps/actor")[takeovers[-1].stop :]
    return range(0) if handed_back else takeovers[-1]


def _is_known(actions: Floats) -> NDArray[np.bool_]:
    return np.asarray(np.isfinite(actions).all(axis=1))


def _answers(selection: Selection) -> Floats:
    """Returns the uncertainty and the feedback of the question that each sample came from."""
    episode = selection.episode
    if selection.kind not in ("correction", "accepted"):
        return np.zeros((2, len(selection)))
    answers = np.zeros((2, episode.steps))
    reviews = episode.reviews()
    for step, review in reviews.items():
        answers[:, step:] = _answer(review if review.feedback > 0 else None)
    for takeover in episode.takeovers():
        answers[:, takeover] = _answer(reviews.get(takeover.start))
    return answers[:, selection.steps()]


def _answer(review: Review | None) -> list[list[float]]:
    return [[review.uncertainty], [review.feedback]] if review and review.feedback else [[0], [0]]


def _relabelled(episode: Episode, instructions: Mapping[str, str]) -> list[Selection]:
    """Returns each rejected plan as one sample of the task that it would have been right for."""
    selections = []
    for step, review in episode.reviews().items():
        task = review.task or ""
        if task in instructions and review.actions and np.isfinite(review.actions).all():
            imitated = np.full((episode.steps, len(episode.spec.action_names)), np.nan)
            imitated[step : step + len(review.actions)] = review.actions[: episode.steps - step]
            labels = replace(episode.labels, task=task, instruction=instructions[task])
            told = replace(episode, labels=labels)
            selections.append(Selection(told, "target", np.array([step]), "relabelled", imitated))
    return selections
