"""FAR's sampler (Nae et al., 2026)."""

import numpy as np
import torch

from robot_cl.learn.context import Training
from robot_cl.learn.methods.samplers import AmongCandidates
from robot_cl.store.episode import Rows


class MostForgotten(AmongCandidates):
    """Replays the frames whose loss has risen most since the end of their task."""

    def begin(self, training: Training, carried: None) -> None:
        self._past_losses = training.remembered(lambda policy, *args: policy.loss(*args))

    def replay(self, training: Training, new: Rows, count: int, rng: np.random.Generator) -> Rows:
        if not training.groups:
            return super().replay(training, new, count, rng)
        rows, rises = list[Rows](), []
        with training.testing(), torch.no_grad():
            for number in rng.permutation(len(training.groups)).tolist():
                rows.append(training.groups[number][1])
                now = training.policy.loss(training.batch(rows[-1]), number)
                rises.append((now - self._past_losses[number]).clamp(min=0))
                if sum(map(len, rows)) >= self.candidates * count:
                    break
        return self.highest(np.concatenate(rows), torch.cat(rises), count)
