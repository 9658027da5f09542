"""PerpR's replay buffer (Jeong et al., 2024)."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from robot_cl.learn.data.features import view_for
from robot_cl.learn.data.selection import Selection
from robot_cl.learn.methods.buffers import WholeEpisodes
from robot_cl.learn.methods.history import Past

_BATCH_SIZE = 16


class HardestEpisodes(WholeEpisodes):
    """Keeps the episodes with the highest mean loss, which stands in for the log perplexity."""

    @torch.no_grad()
    def keys(self, task: str, whole: Sequence[Selection], past: Past) -> list[float]:
        if past.learner is None:
            return super().keys(task, whole, past)
        policy, device = past.policy(task), torch.device(past.device)
        view = view_for(policy, past.workspace, whole, past.cache_gb)
        parts = np.array_split(np.arange(len(view)), math.ceil(len(view) / _BATCH_SIZE))
        losses = torch.cat([policy.loss(view.batch(rows, device), 0) for rows in parts])
        return [-float(each.mean()) for each in np.split(losses.cpu().numpy(), view.starts[1:-1])]
