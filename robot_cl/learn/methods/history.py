"""What a method may know about the earlier tasks."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from robot_cl.learn.config import CACHE_GB
from robot_cl.learn.trainable import TrainablePolicy


@dataclass(frozen=True)
class Past:
    """The earlier tasks, and the version that last learned each of them.

    A version never changes, so its outputs now equal those at the end of its task.
    """

    tasks: Sequence[str] = ()
    """The earlier tasks, in the order in which they were learned."""
    history: int = 1
    """The number of frames that one sample needs."""
    learner: Callable[[str], TrainablePolicy] | None = None
    """Loads the version that last learned a task. It is None when training from new weights."""
    workspace: Path = Path()
    device: str = "cpu"
    seed: int = 0
    """The seed for choosing frames. It is the same for all versions of a lineage."""
    cache_gb: float = CACHE_GB

    def in_order(self, tasks: Iterable[str]) -> list[str]:
        """Sorts tasks so that the oldest comes first."""
        places = {task: place for place, task in enumerate(self.tasks)}
        return sorted(tasks, key=lambda task: places.get(task, len(places)))

    def policy(self, task: str) -> TrainablePolicy:
        """Loads the version that last learned `task` onto the training device."""
        assert self.learner is not None
        return self.learner(task).to(torch.device(self.device))
