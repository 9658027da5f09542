"""Starts a simulator from where a robot's episodes did, and asks how alike the two ended."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from robot_cl.config import Config
from robot_cl.core import InputError, Task
from robot_cl.evaluate.metrics import Score, with_interval
from robot_cl.learn.loading import policy_maker
from robot_cl.rollout.episode import Attempt
from robot_cl.rollout.limits import with_time_for
from robot_cl.rollout.robots import is_simulator, rollout_config
from robot_cl.rollout.runner import roll_out, start_seed
from robot_cl.store import Episode
from robot_cl.store.layout import DECISIONS
from robot_cl.workspace.workspace import Workspace

_MAX_COMPARED = 200


@dataclass(frozen=True)
class Agreement:
    """The robot's judged rollouts, each run again in the twin with its own version and start."""

    episodes: int
    agreed: int
    robot_successes: int
    twin_successes: int
    correlation: float | None
    """Pearson's, of the two outcomes. None while either has always been the same."""

    def __str__(self) -> str:
        if not self.episodes:
            return "No judged rollout on the robot has a start state, so the twin is unproven."
        correlation = "" if self.correlation is None else f" Correlation {self.correlation:.2f}."
        return (
            f"Twin and robot agreed in {self.agreed} of {self.episodes} rollouts: "
            f"{with_interval(Score(self.agreed, self.episodes))}. The twin succeeded in "
            f"{self.twin_successes}, the robot in {self.robot_successes}.{correlation}"
        )


def recorded_starts(workspace: Workspace, task: Task, robot: Config) -> list[Attempt]:
    """Newest first. Episodes that are trained on are left out, as their starts are seen."""
    if not is_simulator(robot) or not hasattr(robot.target, "arrange"):
        raise InputError("With twin=true, robot= is the simulator, such as `robot-cl fit` writes.")
    trained = {id_ for version in workspace.versions.versions() for id_ in version.episodes}
    episodes = _started(workspace, task)
    seen = {_scene(e) for e in episodes if e.for_training or e.origin.practice or e.id in trained}
    distinct = {_scene(e): e for e in episodes if _scene(e) not in seen}
    if not distinct:
        raise InputError(
            f"No rollout of {task.name} has a start state with all its objects. Run some on the "
            "robot while their poses are published on object_poses."
        )
    return [_attempt(episode, task) for episode in reversed(distinct.values())]


def agreement(
    workspace: Workspace, tasks: Sequence[Task], robot: Config, workers: int | None, device: str
) -> Agreement:
    work, on_robot = [], []
    for version in workspace.versions.versions():
        for task in tasks:
            judged = [
                episode
                for episode in _started(workspace, task)
                if episode.origin.version == version.name
                and episode.labels.success is not None
                and episode.labels.instruction == task.instruction
                and episode.origin.kind == "rollout"
                and not episode.origin.practice  # It explored.
                and DECISIONS not in episode.layout.arrays  # With back ends, others may have acted.
            ][-_MAX_COMPARED:]
            if judged:
                rollout = replace(
                    rollout_config(robot), policy=policy_maker(workspace.versions, version, device)
                )
                work.append((rollout, [_attempt(e, with_time_for(task, version)) for e in judged]))
                on_robot += [episode.labels.success for episode in judged]
    outcomes = roll_out(work, "Comparing twin and robot", workers) if work else []
    both = np.array([on_robot, [o.success for cell in outcomes for o in cell]], bool)
    varied = both.size and both.std(axis=1).all()
    return Agreement(
        len(on_robot),
        int((both[0] == both[1]).sum()),
        int(both[0].sum()),
        int(both[1].sum()),
        float(np.corrcoef(both)[0, 1]) if varied else None,
    )


def _started(workspace: Workspace, task: Task) -> list[Episode]:
    names = {thing.name for thing in getattr(task, "objects", ())}
    return [
        episode
        for episode in workspace.episodes
        if episode.labels.task == task.name
        and not (episode.labels.retired or episode.origin.simulated)
        and (start := episode.origin.start)
        and names <= start["objects"].keys()
    ]


def _scene(episode: Episode) -> str:
    """The trials of a pair begin alike, and a branch begins as its parent did."""
    origin = episode.origin
    if origin.trial:
        return repr(origin.trial)
    return str(origin.parent["episode"]) if origin.parent else episode.id


def _attempt(episode: Episode, task: Task) -> Attempt:
    return Attempt(task, start_seed("twin", episode.id), start=episode.origin.start)
