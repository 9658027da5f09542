"""RLPD (Ball et al., 2023): soft actor-critic, half on demonstrations and half on experience."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from torch import Tensor

from robot_cl.core.settings import between, checked
from robot_cl.learn.data.features import FrozenFeatures
from robot_cl.learn.data.selection import Selection
from robot_cl.learn.hardware import Hardware
from robot_cl.learn.methods.residual.policy import Residual
from robot_cl.learn.methods.self_imitation import progress_of
from robot_cl.learn.trainable import Network
from robot_cl.store.episode import Rows

_TEMPERATURE = 0.01
_POLYAK = 0.01
_MAX_ACTION = 3
"""A stored action can be further from the policy's than the residual reaches."""


@checked("method.residual")
@dataclass(frozen=True)
class Rlpd:
    """The settings of the residual and of its training."""

    reach: Annotated[float, between(1e-4, 0.2)] = 0.02
    """The maximum residual, as a fraction of each action's range."""
    width: Annotated[int, between(2, 4096)] = 64
    critics: Annotated[int, between(2, 100)] = 10
    """The number of Q-functions."""
    discount: Annotated[float, between(0, 0.9999)] = 0.9
    """The discount factor per 0.2 s."""
    restraint: Annotated[float, between(0, 100)] = 0.01
    """The weight of a penalty on the square of the residual."""
    low_ratio: Annotated[float, between(0, 100)] = 0.5
    """The number of updates per new transition, at first."""
    high_ratio: Annotated[float, between(0, 100)] = 2
    """The number of updates per new transition, once the Q-functions have settled."""
    settled: Annotated[float, between(0, 100)] = 0.001
    """They have settled once a round changes their fraction of active units by at most this."""

    def replay_ratio(self, active_shares: Sequence[float]) -> float:
        """Returns the updates per new transition, given each round's fraction of active units."""
        settled = (np.abs(np.diff(active_shares)) <= self.settled).any()
        return self.high_ratio if settled else self.low_ratio


class Transitions:
    """An `Objective`. The reward is the progress that the reward model saw, and 1 for a success.

    Args:
        views: Each holds every sample, under an augmentation of its own.
    """

    def __init__(
        self,
        residual: Residual,
        settings: Rlpd,
        selections: Sequence[Selection],
        views: Sequence[FrozenFeatures],
    ) -> None:
        self._residual, self._settings = residual, settings
        self.states = torch.stack([residual.scaled(np.hstack(view[:3])) for view in views])
        device, reach = self.states.device, residual.reach.cpu().numpy()
        actions = np.stack([(view.stored - view.planned) / reach for view in views])
        self.actions = torch.tensor(actions, device=device).float().clamp(-_MAX_ACTION, _MAX_ACTION)
        rewards, ends, usable, shown = [], [], [], []
        for selection in selections:
            episode, steps = selection.episode, selection.steps()
            progress, last = progress_of(episode)[steps], steps == steps[-1]
            if episode.is_usable_demo:
                progress = steps / episode.steps
            succeeded = bool(episode.is_usable_demo or episode.labels.outcome)
            rewards.append(np.diff(progress, append=1) + last)
            ends.append(last)
            usable.append(~last | succeeded)  # What followed a time limit is not known.
            shown.append(np.full(len(steps), episode.is_usable_demo))
        self._rewards = torch.tensor(np.concatenate(rewards), device=device).float()
        self._ends = torch.tensor(np.concatenate(ends), device=device)
        halves = (np.concatenate(usable) & (np.concatenate(shown) == s) for s in (True, False))
        self._halves = [np.flatnonzero(half) for half in halves if half.any()]

    def draw(self, count: int, rng: np.random.Generator) -> Rows:
        each = -(-count // len(self._halves))
        return np.concatenate([rng.choice(half, each) for half in self._halves])

    def loss(self, rows: Rows, hardware: Hardware, rng: np.random.Generator) -> Tensor:
        residual, now = self._residual, torch.tensor(rows)
        view, next_view = torch.tensor(rng.integers(len(self.states), size=(2, len(rows))))
        states = self.states[view, now]
        with torch.no_grad():
            following = self.states[next_view, (now + 1).clamp(max=len(self._ends) - 1)]
            values = residual.targets(following, residual.sample(following)[0])
            lower = values[rng.choice(len(values), 2, replace=False).tolist()].amin(dim=0)
            wanted = self._rewards[now] + self._settings.discount * ~self._ends[now] * lower
        errors = (residual.critics(states, self.actions[view, now]) - wanted).square()

        actions, log_probs = residual.sample(states)
        fixed = {name: weights.detach() for name, weights in residual.critics.named_parameters()}
        q_values = torch.func.functional_call(residual.critics, fixed, (states, actions))
        cost = _TEMPERATURE * log_probs + self._settings.restraint * actions.square().sum(dim=1)
        loss: Tensor = errors.mean() + (cost - q_values.mean(dim=0)).mean()
        return loss


@dataclass(frozen=True)
class Tracking:
    """An `UpdateRule`: Adam, after which the target networks move towards the Q-functions."""

    residual: Residual
    learning_rate: float

    def start(self, policy: Network) -> torch.optim.Optimizer:
        # The targets get no gradient, so Adam does not change them.
        return torch.optim.Adam(policy.parameters(), self.learning_rate, fused=True)

    @torch.no_grad()
    def apply(self, optimizer: torch.optim.Optimizer, step: int, steps: int) -> None:
        optimizer.step()
        targets, critics = self.residual.targets, self.residual.critics
        for target, weights in zip(targets.parameters(), critics.parameters(), strict=True):
            target.lerp_(weights, _POLYAK)
