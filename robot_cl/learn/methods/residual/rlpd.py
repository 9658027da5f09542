"""RLPD (Ball et al., 2023): soft actor-critic, half on demonstrations and half on experience."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from robot_cl.core import check_count, check_range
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


@dataclass(frozen=True)
class Rlpd:
    """method/residual.yaml explains each."""

    reach: float
    width: int
    critics: int
    discount: float
    restraint: float
    low_ratio: float
    high_ratio: float
    settled: float

    def __post_init__(self) -> None:
        check_range("method.residual.reach", self.reach, 1e-4, 0.2)
        check_count("method.residual.width", self.width, 2, 4096)
        check_count("method.residual.critics", self.critics, 2, 100)
        check_range("method.residual.discount", self.discount, 0, 0.9999)
        for key in ("restraint", "low_ratio", "high_ratio", "settled"):
            check_range(f"method.residual.{key}", getattr(self, key), 0, 100)

    def replay_ratio(self, active_shares: Sequence[float]) -> float:
        """Rises for good once the critics' share of active units has stopped changing."""
        settled = (np.abs(np.diff(active_shares)) <= self.settled).any()
        return self.high_ratio if settled else self.low_ratio


class Transitions:
    """An `Objective`. The reward is the progress that a critic saw, and 1 for a success.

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
            if episode.imitable:
                progress = steps / episode.steps
            succeeded = bool(episode.imitable or episode.labels.outcome)
            rewards.append(np.diff(progress, append=1) + last)
            ends.append(last)
            usable.append(~last | succeeded)  # What followed a time limit is not known.
            shown.append(np.full(len(steps), episode.imitable))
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

        actions, log_chances = residual.sample(states)
        fixed = {name: weights.detach() for name, weights in residual.critics.named_parameters()}
        worth = torch.func.functional_call(residual.critics, fixed, (states, actions)).mean(dim=0)
        cost = _TEMPERATURE * log_chances + self._settings.restraint * actions.square().sum(dim=1)
        loss: Tensor = errors.mean() + (cost - worth).mean()
        return loss


@dataclass(frozen=True)
class Tracking:
    """An `UpdateRule`: Adam, after which the target critics move towards the critics."""

    residual: Residual
    learning_rate: float

    def start(self, policy: Network) -> torch.optim.Optimizer:
        # The targets get no gradient, so Adam leaves them be.
        return torch.optim.Adam(policy.parameters(), self.learning_rate, fused=True)

    @torch.no_grad()
    def apply(self, optimizer: torch.optim.Optimizer, step: int, steps: int) -> None:
        optimizer.step()
        targets, critics = self.residual.targets, self.residual.critics
        for target, weights in zip(targets.parameters(), critics.parameters(), strict=True):
            target.lerp_(weights, _POLYAK)
