"""The keys that `run` and `eval` share, and the robots and rollouts that those keys choose."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from robot_cl.config import Config
from robot_cl.core import InputError, Task
from robot_cl.core.settings import between
from robot_cl.inference.settings import read_settings
from robot_cl.inference.source import LiveSource
from robot_cl.rollout.backends import task_for, versions_behind
from robot_cl.rollout.episode import RolloutConfig
from robot_cl.rollout.limits import rollout_workers
from robot_cl.rollout.local_backend import Loader
from robot_cl.rollout.recording import record_episodes
from robot_cl.rollout.robots import check_fits, policy_rollout, robot_for, rollout_config
from robot_cl.store import Episode, Origin
from robot_cl.workspace import Version, Workspace
from robot_cl.workspace.workspace import MAX_EPISODES

EpisodeCount = Annotated[int, between(1, MAX_EPISODES)]


@dataclass(frozen=True, kw_only=True)
class RolloutOptions:
    """Which policy acts on which robot. Each field is the verbs' key of the same name."""

    workspace: Workspace
    version: str | None
    backends: str | Path | None
    new_words: bool
    robot: str | None
    overrides: Sequence[str]
    """Only the overrides of `robot.` keys."""
    unattended: bool
    seed: int
    device: str
    workers: int | None
    live: bool = False

    def versions(self) -> list[Version]:
        """Returns the versions that may act: the chosen one, or those that the back ends run."""
        if self.backends is None:
            return [self.workspace.version(self.version)]
        if self.version is not None:
            raise InputError("The back ends decide what runs, so leave out version=.")
        return versions_behind(self.workspace, self.backends)

    def robot_for(self, tasks: Sequence[Task]) -> Config:
        """Returns the one robot on which all these tasks run."""
        names = [task.name for task in tasks]
        return robot_for(self.workspace.episodes, names, self.robot, self.overrides)

    def with_version(self, robot: Config, version: Version) -> RolloutConfig:
        """Returns a rollout config in which `version` drives `robot`."""
        check_fits(robot, version.spec)
        rollout = policy_rollout(self.workspace, version, robot, self.device)
        return replace(rollout, live=rollout.live or self.live, unattended=self.unattended)

    def with_backends(self, robot: Config) -> RolloutConfig:
        """Returns a rollout config in which the real back ends drive `robot`, in real time."""
        assert self.backends is not None
        loader = Loader(self.workspace.path, self.device)
        source = functools.partial(LiveSource, read_settings(self.backends), loader)
        return replace(rollout_config(robot, live=True, unattended=self.unattended), source=source)


def run_task(
    options: RolloutOptions, name: str | None, instruction: str | None, count: int
) -> list[Episode]:
    """Runs `count` episodes of the task that a name or an instruction selects, and stores them."""
    workspace, versions, workers = options.workspace, options.versions(), options.workers
    task = task_for(workspace, versions, name, instruction, options.new_words)
    robot = options.robot_for([task])
    if options.backends is None:
        workers = rollout_workers(workspace.versions, versions, workers)
        rollout = options.with_version(robot, versions[0])
        origin = Origin("rollout", task.name, version=versions[0].name)
    else:
        rollout, origin = options.with_backends(robot), Origin("rollout", task.name)
    workspace.adopt(name or task.name)
    return record_episodes(
        workspace, rollout, robot, task, origin, count=count, seed=options.seed, workers=workers
    )
