"""What `learn` has decided to train."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from robot_cl.config import Config
from robot_cl.core import Spec
from robot_cl.learn.config import TrainConfig
from robot_cl.store import Episode
from robot_cl.workspace.versions import Version


@dataclass(frozen=True)
class Plan:
    """Everything that decides a candidate's weights."""

    task: str
    tasks: dict[str, str]
    episodes: Sequence[Episode]
    parent: Version | None
    spec: Spec
    policy: Config
    method: Config
    schedule: TrainConfig
    name: str | None
    updates: dict[str | None, int] = field(default_factory=dict)
    """The number of each version up to the parent."""
    experience: Sequence[Episode] = ()
    """The robot's own judged attempts."""
    practised: Sequence[str] = ()
    """The tasks of which such attempts count."""
    expert: str | None = None
    """The version whose actions are cloned in the new task."""

    @property
    def memory_seed(self) -> int:
        """The first version's seed, so that its descendants agree on which frames are kept."""
        return int(self.parent.config.get("memory_seed", 0)) if self.parent else self.schedule.seed

    @property
    def instructions(self) -> dict[str, list[str]]:
        """All the words in which each task has been learned, by this training or before."""
        said = {task: {instruction} for task, instruction in self.tasks.items()}
        for labels in (episode.labels for episode in self.episodes):
            said[labels.task].add(labels.instruction)
        if self.parent and not self.method.node.get("from_scratch"):
            for task, some in self.parent.config.get("instructions", {}).items():
                said.setdefault(task, set()).update(some)
        return {task: sorted(some) for task, some in said.items()}

    @property
    def usual_s(self) -> dict[str, float]:
        """The median length in seconds of each task's demonstrations."""
        lengths: dict[str, list[float]] = {}
        for episode in filter(lambda episode: episode.imitable, self.episodes):
            lengths.setdefault(episode.labels.task, []).append(episode.steps / episode.spec.rate_hz)
        before: dict[str, float] = (
            self.parent.config.get("demonstration_s", {}) if self.parent else {}
        )
        return before | {task: round(statistics.median(some), 2) for task, some in lengths.items()}
