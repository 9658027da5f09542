"""Describes one training, before it runs."""

import datetime
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from robot_cl.config import Config
from robot_cl.core import Spec
from robot_cl.learn.abilities import MayUnderstandLanguage
from robot_cl.learn.config import Schedule
from robot_cl.store import Episode
from robot_cl.workspace.records import VersionConfig
from robot_cl.workspace.versions import Version

if TYPE_CHECKING:
    from robot_cl.learn.trainable import TrainablePolicy


class Traits(NamedTuple):
    """What planning needs to know of a `Method`, without building it."""

    from_scratch: bool
    practises: bool
    has_structure: bool


def traits_of(method: Config) -> Traits:
    keys = ("from_scratch", "practises", "structure")
    return Traits(*(bool(method.node.get(key)) for key in keys))


@dataclass(frozen=True)
class Plan:
    """Everything that decides a candidate's weights."""

    task: str
    tasks: dict[str, str]
    """The instruction of each task that the candidate will know, in the order learned."""
    episodes: Sequence[Episode]
    parent: Version | None
    spec: Spec
    policy: Config
    method: Config
    schedule: Schedule
    name: str | None
    updates: dict[str | None, int] = field(default_factory=dict)
    """The number of each version up to the parent, which tells how old each correction is."""
    experience: Sequence[Episode] = ()
    """The policy's own rollouts that have an outcome."""
    practised: Sequence[str] = ()
    """The tasks whose rollouts are learned from."""
    teacher: str | None = None
    """The version whose actions are cloned in the new task, in place of the stored ones."""

    @property
    def continues_from(self) -> Version | None:
        """The parent, unless the method starts from new weights."""
        return None if traits_of(self.method).from_scratch else self.parent

    @property
    def memory_seed(self) -> int:
        """The first version's seed, so that its descendants agree on which frames are kept."""
        return self.parent.config.get("memory_seed", 0) if self.parent else self.schedule.seed

    @property
    def instructions(self) -> dict[str, list[str]]:
        """All the instructions with which each task is learned, by this training or before."""
        found = {task: {instruction} for task, instruction in self.tasks.items()}
        for episode in self.episodes:
            found[episode.labels.task].add(episode.labels.instruction)
        if parent := self.continues_from:
            for task, earlier in parent.config.get("instructions", {}).items():
                found.setdefault(task, set()).update(earlier)
        return {task: sorted(some) for task, some in found.items()}

    @property
    def usual_s(self) -> dict[str, float]:
        """The median length in seconds of each task's demonstrations."""
        lengths: dict[str, list[float]] = {}
        for episode in filter(lambda episode: episode.is_usable_demo, self.episodes):
            lengths.setdefault(episode.labels.task, []).append(episode.steps / episode.spec.rate_hz)
        usual = dict(self.parent.config.get("demonstration_s", {})) if self.parent else {}
        return usual | {task: round(statistics.median(some), 2) for task, some in lengths.items()}

    @property
    def settings(self) -> VersionConfig:
        """The settings that decide what is learned, as a version stores them."""
        schedule = self.schedule
        return {"seed": schedule.seed, "train": schedule.recipe, "method": self.method.settings}

    def record(self, policy: "TrainablePolicy", run: str, config: VersionConfig) -> Version:
        """Returns the record of the version that the run with this fingerprint has trained."""
        understands = isinstance(policy, MayUnderstandLanguage) and policy.understands_language
        lineage: VersionConfig = {
            "memory_seed": self.memory_seed,
            "instructions": self.instructions,
            "understands": understands,
        }
        return Version(
            name=self.name or "",
            parent=self.parent.name if self.parent else None,
            created=datetime.datetime.now(datetime.UTC).isoformat(),
            task=self.task,
            tasks=self.tasks,
            episodes=[],
            spec=policy.spec,
            policy=self.policy.name,
            settings=self.policy.settings,
            normalization=policy.normalization(),
            method=self.method.name,
            config=config | lineage,
            drift=[],
            fingerprint=run,
        )
