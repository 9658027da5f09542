"""Offline Experience Replay's selection (Gai et al., 2023): keep the states the policy will meet.

A store of mixed quality is full of states that the learned policy never visits. So the policy is
run through a model of the dynamics, and the stored step nearest to each predicted state is kept.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Annotated

import numpy as np
import torch
from numpy.typing import NDArray

from robot_cl.core import Floats
from robot_cl.core.settings import Fraction, between, checked
from robot_cl.learn.data.features import FrozenFeatures, frozen_features, view_for
from robot_cl.learn.data.loader import BatchLoader
from robot_cl.learn.data.selection import Selection
from robot_cl.learn.methods.buffers import TaskBalanced, picked
from robot_cl.learn.methods.history import Past
from robot_cl.store.episode import Rows

_COMPONENTS = 12
_HIDDEN = 64


@checked("method.keeper")
@dataclass(frozen=True)
class ModelBased(TaskBalanced):
    """Fills each task's share of the buffer with the steps that model rollouts reach first."""

    models: Annotated[int, between(2, 100)] = 5
    """The size of the ensemble of dynamics models."""
    trust: Fraction = 0.8
    """The fraction of steps at which a rollout follows the ensemble, namely where it agrees most.
    At the other steps, it follows the recording."""

    def choose(
        self, task: str, whole: Sequence[Selection], count: int, past: Past
    ) -> list[Selection]:
        if past.learner is None:
            return super().choose(task, whole, count, past)
        policy = past.policy(task)
        view = view_for(policy, past.workspace, whole, past.cache_gb)
        seen = frozen_features(policy, BatchLoader(view), torch.device(past.device))
        chosen = np.zeros(len(view), bool)
        chosen[list(islice(self.visits(seen, view.starts), count))] = True
        return picked(whole, chosen)

    def visits(self, seen: FrozenFeatures, starts: Rows) -> Iterator[int]:
        """Yields every row once, in the order in which model rollouts reach it.

        Args:
            starts: Each episode's first row, and then the total.
        """
        rng = np.random.default_rng(0)
        states = _states(seen)
        ends = np.isin(np.arange(len(states)), starts[1:] - 1)
        predictions = self._predictions(states, seen, ends, rng)
        variance = predictions.var(axis=0).sum(axis=1)
        trusted, predicted = variance <= np.quantile(variance, self.trust), predictions.mean(axis=0)
        norms = np.square(states).sum(axis=1)  # Infinite once a row is taken.
        for row in (*rng.permutation(starts[:-1]), *rng.permutation(len(states))):
            for _ in range(np.diff(starts).max()):
                if np.isinf(norms[row]):
                    break
                yield int(row)
                norms[row] = np.inf
                if ends[row]:
                    break
                row = (norms - 2 * states @ predicted[row]).argmin() if trusted[row] else row + 1

    def _predictions(
        self,
        states: Floats,
        seen: FrozenFeatures,
        ends: NDArray[np.bool_],
        rng: np.random.Generator,
    ) -> Floats:
        """Returns (models, N, S) next states under the policy, by ridge fits on random features."""
        mean, std = seen.stored.mean(axis=0), seen.stored.std(axis=0) + 1e-6
        taken, planned = (
            np.hstack([states, (actions - mean) / std, np.ones((len(states), 1))])
            for actions in (seen.stored, seen.planned)
        )
        predictions = []
        for _ in range(self.models):
            mix = rng.normal(size=(taken.shape[1], _HIDDEN)) / taken.shape[1] ** 0.5
            rows = rng.choice(np.flatnonzero(~ends), np.sum(~ends))
            inputs, asked = (np.hstack([x, np.tanh(x @ mix)]) for x in (taken[rows], planned))
            gram = inputs.T @ inputs + np.eye(inputs.shape[1])
            weights = np.linalg.solve(gram, inputs.T @ (states[rows + 1] - states[rows]))
            predictions.append(states + asked @ weights)
        return np.stack(predictions)


def _states(seen: FrozenFeatures) -> Floats:
    """Returns the joints and the features' main components, each with a std of 1."""
    centred = seen.features - seen.features.mean(axis=0)
    main = np.linalg.eigh(centred.T @ centred).eigenvectors[:, -_COMPONENTS:]
    states = np.hstack([seen.joints, centred @ main])
    scaled: Floats = (states - states.mean(axis=0)) / (states.std(axis=0) + 1e-6)
    return scaled
