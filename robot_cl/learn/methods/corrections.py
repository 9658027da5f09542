"""Selects and weights the steps of episodes in which a teacher intervened.

The classes of steps follow Sirius (Liu et al., 2023), and the priorities ASkDAgger's PIER.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import JOINTS, Actor, Floats, Review
from robot_cl.core.settings import Fraction, between, checked
from robot_cl.learn.data.idle import busy_steps
from robot_cl.learn.data.selection import Selection
from robot_cl.store import Episode

_MIN_PRIORITY = 0.1


@checked("method.corrections")
@dataclass(frozen=True)
class Corrections:
    """Selects and weights the steps of corrections. A step of a demonstration has weight 1."""

    share: Annotated[float, between(0, 0.99)] = 0.5
    """The teacher's steps are at least this fraction of a task's draws, if `max_weight` allows."""
    max_weight: Annotated[float, between(1, 1e6)] = 10.0
    """The maximum sampling weight of a step of the teacher."""
    autonomous: Fraction = 0.0
    """The weight of the policy's steps in a success, where the teacher was not asked about them."""
    lead_s: Annotated[float, between(0, 600)] = 1.0
    """The policy's steps within this many seconds before an intervention get `lead_weight`."""
    lead_weight: Fraction = 0.02
    """The weight of those steps, if they would otherwise be trained on."""
    # These four are lambda, b, alpha and beta of ASkDAgger's prioritised replay (PIER).
    mix: Fraction = 0.5
    base: Annotated[float, between(1.01, 1e6)] = 10.0
    alpha: Annotated[float, between(0, 10)] = 1.5
    beta: Fraction = 0.5

    def selections(self, episode: Episode, instructions: Mapping[str, str]) -> list[Selection]:
        """Returns one selection for each kind of step, given the learned tasks' instructions."""
        actors = episode.read("steps/actor")
        imitated = episode.read("steps/target").copy()
        imitated[_failed_intervention(episode)] = np.nan
        accepted = (actors == Actor.POLICY) & _is_known(imitated)
        autonomous = (actors == Actor.POLICY) & ~accepted
        autonomous &= bool(self.autonomous and episode.labels.outcome)
        imitated[autonomous] = episode.read("steps/executed")[autonomous]

        lead, by_policy = np.zeros(episode.steps, bool), np.flatnonzero(actors == Actor.POLICY)
        for intervention in episode.interventions():
            before = by_policy[by_policy < intervention.start][::-1]
            lead[before[: math.ceil(self.lead_s * episode.spec.rate_hz)]] = True
        # The action chunks of the other steps end before the lead-up to an intervention.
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
        """Returns the (N,) sampling weights and (N,) loss weights of one task's samples.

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
        age = 1 - np.repeat(made, [len(each) for each in selections]) / newest
        scaled = self.priorities(uncertainty, age, feedback) ** self.alpha
        losses = scaled**-self.beta
        draws = draws * scaled
        # The paper divides by the largest weight, but that would favour a batch's other tasks.
        return draws, losses * draws.sum() / (draws @ losses) if draws.any() else losses

    def priorities(self, uncertainty: Floats, age: Floats, feedback: Floats) -> Floats:
        """Returns (N,) priorities: near 2 for a recent, confident mistake, and low if right."""
        mixed = self.mix * uncertainty / (uncertainty.max() or 1) + (1 - self.mix) * age
        priorities: Floats = 1 - feedback * (self.base ** (1 - mixed) - 1) / (self.base - 1)
        return priorities.clip(_MIN_PRIORITY)


def taught_steps(episode: Episode) -> NDArray[np.bool_]:
    """Marks the teacher's steps that are worth imitating."""
    targets = episode.read("steps/target")
    taught: NDArray[np.bool_] = (episode.read("steps/actor") == Actor.TEACHER) & _is_known(targets)
    taught[_failed_intervention(episode)] = False
    if episode.origin.led:  # A person who intervenes often pauses to think first.
        taught &= busy_steps(episode.spec, targets, episode.seen(JOINTS))
    return taught


def _failed_intervention(episode: Episode) -> range:
    """Returns the steps of a teacher who had control when the episode failed."""
    if episode.labels.outcome is not False or not (interventions := episode.interventions()):
        return range(0)
    handed_back = Actor.POLICY in episode.read("steps/actor")[interventions[-1].stop :]
    return range(0) if handed_back else interventions[-1]


def _is_known(actions: Floats) -> NDArray[np.bool_]:
    return np.asarray(np.isfinite(actions).all(axis=1))


def _answers(selection: Selection) -> Floats:
    """Returns the (2, N) uncertainty and feedback of the query that each sample came from."""
    episode = selection.episode
    if selection.kind not in ("correction", "accepted"):
        return np.zeros((2, len(selection)))
    answers = np.zeros((2, episode.steps))
    reviews = episode.reviews()
    for step, review in reviews.items():
        answers[:, step:] = _answer(review if review.feedback > 0 else None)
    for intervention in episode.interventions():
        answers[:, intervention] = _answer(reviews.get(intervention.start))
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
            other = replace(episode, labels=labels)
            selections.append(Selection(other, "target", np.array([step]), "relabelled", imitated))
    return selections
