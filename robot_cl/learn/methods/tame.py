"""TAME (Zhu et al., 2024): finds the tasks in a stream of episodes by jumps in the loss."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch

from robot_cl.core.settings import between, checked
from robot_cl.learn.abilities import learning_rate_of
from robot_cl.learn.context import Training
from robot_cl.learn.methods.experts import Experts, ExpertSwitch
from robot_cl.learn.methods.structures import Separate
from robot_cl.progress import progress_bar
from robot_cl.store.episode import Rows

_MIN_LOSSES = 5
"""An expert with fewer losses has no threshold yet."""
_MIN_STD = 0.005
_FRAMES = 32
_log = logging.getLogger(__name__)


@checked("method.structure")
@dataclass
class Tame(Separate):
    """Assigns the new episodes to experts in the order of recording, ignoring their task's name.

    The scout, a copy of the active expert, computes its loss on each episode and then trains on it.
    When the smoothed loss passes the threshold, the stream goes to an expert whose loss on it is
    normal, or to a new one. The experts themselves are trained afterwards.
    """

    smoothing: Annotated[float, between(0.001, 1)] = 0.2
    """The weight of the newest loss in the smoothed loss."""
    window: Annotated[int, between(_MIN_LOSSES, 10**6)] = 100
    """The number of earlier losses that the threshold is computed from."""
    deviations: Annotated[float, between(0, 1000)] = 3.0
    """The threshold is this many standard deviations above the mean of those losses."""
    scouting: Annotated[int, between(0, 1000)] = 2
    """The number of training steps that the scout takes for each episode."""
    kind = "tame"

    def threshold(self, losses: Sequence[float]) -> float:
        if len(recent := losses[-self.window :]) < _MIN_LOSSES:
            return np.inf
        return float(np.mean(recent) + self.deviations * max(float(np.std(recent)), _MIN_STD))

    def assign(self, training: Training, experts: Experts) -> Callable[[int], int]:
        view, assigned = training.feed.view, experts.assigned
        if experts.changes and not experts.losses:  # A parent that another method trained.
            experts.losses.append(self._typical_losses(training, training.memory))
        episodes = {member: view.selections[member].episode for member in training.new.members}
        stream = [member for member, episode in episodes.items() if episode.id not in assigned]
        stream.sort(key=lambda m: (episodes[m].origin.kind, episodes[m].origin.number))
        rows = [view.rows_of(member) for member in stream]
        found = self._follow(_Scout(training, experts), experts, rows) if stream else []
        assigned.update((episodes[m].id, expert) for m, expert in zip(stream, found, strict=True))
        for expert in dict.fromkeys(found):
            _log.info("Expert %d takes %d of the episodes.", expert + 1, found.count(expert))
        return lambda member: assigned.get(view.selections[member].episode.id, 0)

    @contextlib.contextmanager
    def applied(self, training: Training, inherited: Experts | None) -> Iterator[Experts]:
        with super().applied(training, inherited) as experts:
            yield experts
        switch = ExpertSwitch(training.policy, experts)
        for expert, own in self._by_expert.items():
            switch.choose(expert)
            experts.losses[expert] = self._typical_losses(training, own.new.rows())
        switch.choose(None)

    def _follow(self, scout: "_Scout", experts: Experts, stream: Sequence[Rows]) -> list[int]:
        """Returns each episode's expert."""
        active = experts.newest
        if not experts.changes:
            experts.changes.append({})
            experts.losses.append([])
        scout.become(active)
        found, outliers, smoothed = list[int](), 0, None
        with progress_bar("Looking for switches", len(stream), "episodes") as bar:
            for place, rows in enumerate(stream):
                usual, loss = experts.losses[active], scout.loss(rows)
                limit = self.threshold(usual)
                before = (np.mean(usual) if usual else loss) if smoothed is None else smoothed
                smoothed = before + self.smoothing * (loss - before)
                found.append(active)
                # Smoothing delays a switch, so outliers are neither counted nor trained on yet.
                outliers = outliers + 1 if loss > limit else 0
                if outliers and smoothed > limit:
                    unusual = np.concatenate(stream[place + 1 - outliers : place + 1])
                    active = self._switch(scout, experts, active, unusual)
                    found[-outliers:], outliers, smoothed = [active] * outliers, 0, None
                elif not outliers:
                    usual.append(loss)
                own = [each for each, e in zip(stream, found, strict=False) if e == active]
                for _ in range(0 if outliers else self.scouting):
                    scout.learn(np.concatenate(own))
                bar.update()
        scout.leave()
        return found

    def _switch(self, scout: "_Scout", experts: Experts, active: int, rows: Rows) -> int:
        for expert, usual in enumerate(experts.losses):
            if expert != active and len(usual) >= _MIN_LOSSES:
                scout.become(expert)
                if scout.loss(rows) < self.threshold(usual):
                    return expert
        experts.changes.append(dict(experts.changes[active]))
        experts.losses.append([])
        scout.become(active)
        return scout.copy_as(len(experts.changes) - 1)

    @torch.no_grad()
    def _typical_losses(self, training: Training, rows: Rows) -> list[float]:
        """Returns the mean losses of runs of neighbouring rows, which vary as episodes do."""
        parts = np.array_split(rows, max(len(rows) // _FRAMES, min(len(rows), _MIN_LOSSES), 1))
        with training.testing():
            return [_mean_loss(training, part) for part in parts[-self.window :] if len(part)]


class _Scout:
    """Trains the policy temporarily, and keeps what it has learned separately for each expert."""

    def __init__(self, training: Training, experts: Experts) -> None:
        self._training, self._rng = training, np.random.default_rng(training.schedule.seed)
        self._weights = training.weights()
        self._switch = ExpertSwitch(training.policy, experts, also=[*self._weights])
        self._learned: dict[int, dict[str, torch.Tensor]] = {}
        self._expert: int | None = None

    @torch.no_grad()
    def become(self, expert: int) -> None:
        if self._expert is not None:
            self._learned[self._expert] = {n: w.clone() for n, w in self._weights.items()}
        self._switch.choose(expert)
        for name, value in self._learned.get(expert, {}).items():
            self._weights[name].copy_(value)
        rate = learning_rate_of(self._training.policy) or 1e-3
        self._expert, self._optimizer = expert, torch.optim.Adam(self._weights.values(), rate)

    def copy_as(self, expert: int) -> int:
        self._expert = expert
        return expert

    @torch.no_grad()
    def loss(self, rows: Rows) -> float:
        with self._training.testing():
            return _mean_loss(self._training, self._rng.permutation(rows)[:_FRAMES])

    def learn(self, rows: Rows) -> None:
        drawn, seed = self._rng.choice(rows, _FRAMES), int(self._rng.integers(1 << 31))
        for name, gradient in self._training.gradient(drawn, seed).items():
            self._weights[name].grad = gradient
        self._optimizer.step()
        self._optimizer.zero_grad()

    def leave(self) -> None:
        self._switch.choose(None)


def _mean_loss(training: Training, rows: Rows) -> float:
    losses = [training.policy.loss(training.batch(part), 0) for part in training.in_parts(rows)]
    return float(torch.cat(losses).mean())
