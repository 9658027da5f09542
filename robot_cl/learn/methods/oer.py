"""Offline Experience Replay's selection (Gai et al., 2023): keep the states the policy will meet.

A store of mixed quality is full of states that the learned policy never visits. So the policy is
run through a model of the dynamics, and the stored step nearest to each predicted state is kept.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import Floats, check_count, check_range
from robot_cl.learn.data.features import FrozenFeatures
from robot_cl.learn.data.selection import Selection
from robot_cl.learn.methods.buffers import TaskBalanced, picked
from robot_cl.learn.methods.history import Past
from robot_cl.store.episode import Rows

_COMPONENTS = 12
_HIDDEN = 64


@dataclass(frozen=True)
class ModelBased(TaskBalanced):
    """Shares the budget as its parent class does. A smaller one keeps some of the same steps.

    Args:
        models: The size of the ensemble.
        trust: Its predictions are followed in this share of the steps, where it agrees the most.
            In the others, the recorded successor is.
    """

    models: int = 5
    trust: float = 0.8

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("method.keeper.models", self.models, 2, 100)
        check_range("method.keeper.trust", self.trust, 0, 1)

    def choose(
        self, task: str, whole: Sequence[Selection], count: int, past: Past
    ) -> list[Selection]:
        if past.learner is None:
            return super().choose(task, whole, count, past)
        starts = np.cumsum([0, *map(len, whole)])
        chosen = np.zeros(starts[-1], bool)
        chosen[[*islice(self.visits(past.glimpse(task, whole), starts), count)]] = True
        return picked(whole, chosen)

    def visits(self, seen: FrozenFeatures, starts: Rows) -> Iterator[int]:
        """Yields every row once, in the order in which imagined episodes come upon it.

        Args:
            starts: Each episode's first row, and then the total.
        """
        rng = np.random.default_rng(0)
        states = _states(seen)
        ends = np.isin(np.arange(len(states)), starts[1:] - 1)
        predictions = self._predictions(states, seen, ends, rng)
        doubt = predictions.var(axis=0).sum(axis=1)
        trusted, predicted = doubt <= np.quantile(doubt, self.trust), predictions.mean(axis=0)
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
        """Returns each model's next states under the policy: ridge fits on random features."""
        mean, spread = seen.stored.mean(axis=0), seen.stored.std(axis=0) + 1e-6
        taken, planned = (
            np.hstack([states, (actions - mean) / spread, np.ones((len(states), 1))])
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
    """Returns the joints and the features' main components, each with unit spread."""
    centred = seen.features - seen.features.mean(axis=0)
    main = np.linalg.eigh(centred.T @ centred).eigenvectors[:, -_COMPONENTS:]
    states = np.hstack([seen.joints, centred @ main])
    scaled: Floats = (states - states.mean(axis=0)) / (states.std(axis=0) + 1e-6)
    return scaled
