"""What a method may know of the earlier tasks."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from robot_cl.core import Floats
from robot_cl.learn.data.augmentation import Augmentation
from robot_cl.learn.data.features import FrozenFeatures, glimpse, view_for
from robot_cl.learn.data.loader import BatchLoader
from robot_cl.learn.data.selection import Selection
from robot_cl.learn.data.view import CACHE_GB
from robot_cl.learn.trainable import TrainablePolicy

_TOGETHER = 16


@dataclass(frozen=True)
class Past:
    """It asks the version that last learned a task, whose answers never change.

    So a keeper that goes by them keeps what it would have kept had it chosen when the task ended.
    """

    tasks: Sequence[str] = ()
    """In the order learned."""
    history: int = 1
    """The frames that one sample needs."""
    learner: Callable[[str], TrainablePolicy] | None = None
    """Loads that version. None if this training starts from new weights."""
    workspace: Path = Path()
    device: str = "cpu"
    seed: int = 0
    """For choosing frames. It is the same for all versions of a lineage."""
    cache_gb: float = CACHE_GB

    def in_order(self, tasks: Iterable[str]) -> list[str]:
        """Returns them oldest first."""
        places = {task: place for place, task in enumerate(self.tasks)}
        return sorted(tasks, key=lambda task: places.get(task, len(places)))

    def policy(self, task: str) -> TrainablePolicy:
        assert self.learner is not None
        return self.learner(task).to(torch.device(self.device))

    @torch.no_grad()
    def losses(self, task: str, selections: Sequence[Selection]) -> list[Floats]:
        """Returns its loss on each step of each selection."""
        policy, device = self.policy(task), torch.device(self.device)
        view = view_for(policy, self.workspace, selections, self.cache_gb)
        parts = np.array_split(np.arange(len(view)), -(-len(view) // _TOGETHER))
        losses = torch.cat([policy.loss(view.batch(rows, device), 0) for rows in parts])
        return np.split(losses.cpu().numpy(), view.starts[1:-1])

    def glimpse(self, task: str, selections: Sequence[Selection]) -> FrozenFeatures:
        policy = self.policy(task)
        feed = BatchLoader(
            view_for(policy, self.workspace, selections, self.cache_gb), Augmentation()
        )
        return glimpse(policy, feed, torch.device(self.device))
