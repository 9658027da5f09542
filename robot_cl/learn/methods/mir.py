"""Maximally interfered retrieval, MIR (Aljundi et al., 2019)."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch

from robot_cl.core.settings import between, checked
from robot_cl.learn.context import Training
from robot_cl.learn.methods.samplers import AmongCandidates
from robot_cl.store.episode import Rows


@checked("method.sampler")
@dataclass
class MostInterfered(AmongCandidates):
    """Replays the frames whose loss rises most after a trial gradient step on the new frames."""

    reach: Annotated[float, between(1e-9, 1)] = 0.001
    """The length of the trial step, as a fraction of the norm of the weights."""

    def replay(self, training: Training, new: Rows, count: int, rng: np.random.Generator) -> Rows:
        size = min(round(self.candidates * count), len(training.memory))
        rows, seed = rng.choice(training.memory, size, replace=False), int(rng.integers(1 << 31))
        weights, gradient = training.weights(), training.gradient(new, seed)
        batches = [training.batch(part) for part in training.in_parts(rows)]
        with training.testing(), torch.no_grad():
            before = torch.cat([training.policy.loss(batch, seed) for batch in batches])
            saved = {name: weight.clone() for name, weight in weights.items()}
            norm = torch.nn.utils.get_total_norm
            rate = self.reach * norm(saved.values()) / norm(gradient.values()).clamp(min=1e-12)
            for name, weight in weights.items():
                weight.sub_(rate * gradient[name])
            after = torch.cat([training.policy.loss(batch, seed) for batch in batches])
            for name, weight in weights.items():
                weight.copy_(saved[name])
        return self.highest(rows, after - before, count)
