"""A small actor that shifts a frozen policy's chunks, and the Q-functions that train it."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from robot_cl.core import Chunk, Floats, Request
from robot_cl.learn.data.features import batch_of, decision_steps, features_of
from robot_cl.learn.trainable import TrainablePolicy


class Ensemble(nn.Module):
    """Q-networks side by side. LayerNorm keeps their values bounded far from the data."""

    def __init__(self, members: int, inputs: int, width: int) -> None:
        super().__init__()
        shapes = ((inputs, width), (width, width), (width, 1))
        self.weights = nn.ParameterList(torch.randn(members, i, o) / i**0.5 for i, o in shapes)
        self.biases = nn.ParameterList(torch.zeros(members, 1, o) for _, o in shapes)

    def hidden(self, states: Tensor, actions: Tensor) -> Tensor:
        values = torch.cat([states, actions], dim=1)
        for layer in range(2):
            values = values @ self.weights[layer] + self.biases[layer]
            values = nn.functional.layer_norm(values, values.shape[-1:]).relu()
        return values

    def forward(self, states: Tensor, actions: Tensor) -> Tensor:
        """Returns (members, B)."""
        values: Tensor = self.hidden(states, actions) @ self.weights[2] + self.biases[2]
        return values.squeeze(2)


class Residual(nn.Module):
    """A state is the policy's features, the joints and its planned action. Actions are in ±1.

    Attributes:
        reach: What an action of 1 adds to each of the chunk's values.
    """

    mean: Tensor
    spread: Tensor
    reach: Tensor

    def __init__(self, states: int, actions: int, width: int, members: int) -> None:
        super().__init__()
        self.actor = nn.Sequential(
            *(nn.Linear(states, width), nn.LayerNorm(width), nn.ReLU()),
            *(nn.Linear(width, width), nn.ReLU()),
        )
        self.head = nn.Linear(width, 2 * actions)
        for parameter in self.head.parameters():  # It begins as the frozen policy.
            nn.init.zeros_(parameter)
        self.critics = Ensemble(members, states + actions, width)
        self.targets = copy.deepcopy(self.critics)
        self.register_buffer("mean", torch.zeros(states))
        self.register_buffer("spread", torch.ones(states))
        self.register_buffer("reach", torch.ones(actions))

    @classmethod
    def restore(cls, weights: bytes) -> Self:
        tensors = safetensors.torch.load(weights)
        members, width, _ = tensors["critics.weights.1"].shape
        residual = cls(len(tensors["mean"]), len(tensors["reach"]), width, members)
        residual.load_state_dict(tensors)
        return residual

    def scaled(self, states: Floats) -> Tensor:
        values = torch.tensor(states, dtype=torch.float32, device=self.mean.device)
        return ((values - self.mean) / self.spread).clamp(-10, 10)

    def sample(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Returns actions, and their log-probabilities up to a constant."""
        mean, raw = self.head(self.actor(states)).chunk(2, dim=1)
        log_std, noise = 2 * raw.tanh() - 2, torch.randn_like(mean)
        actions = (mean + log_std.exp() * noise).tanh()
        log_probs = -noise.square() / 2 - log_std - (1 - actions.square() + 1e-6).log()
        return actions, log_probs.sum(dim=1)

    @torch.no_grad()
    def offsets(self, states: Floats) -> Floats:
        mean, _ = self.head(self.actor(self.scaled(states))).chunk(2, dim=1)
        offsets: Floats = (mean.tanh() * self.reach).cpu().numpy()
        return offsets


class Corrected:
    """A policy with its residual, which leaves any other instructions' chunks as they are."""

    def __init__(
        self, policy: TrainablePolicy, residual: Residual, instructions: Collection[str]
    ) -> None:
        self.spec = policy.spec
        self._policy, self._residual, self._instructions = policy, residual, instructions

    def infer(self, requests: Sequence[Request]) -> list[Chunk]:
        chunks = self._policy.infer(requests)
        if rows := [n for n, r in enumerate(requests) if r.instruction in self._instructions]:
            batch = batch_of(self._policy, [requests[n] for n in rows])
            steps = decision_steps(self.spec)
            planned = [chunks[n].actions[:steps].mean(axis=0) for n in rows]
            states = np.hstack([features_of(self._policy, batch), batch.joints.cpu(), planned])
            for n, offset in zip(rows, self._residual.offsets(states), strict=True):
                chunks[n] = replace(chunks[n], actions=chunks[n].actions + offset)
        return chunks
