"""Runs a digital twin from the start states of a robot's episodes, and compares the outcomes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from robot_cl.config import Config
from robot_cl.core import InputError, Task
from robot_cl.core.abilities import Arrangeable, HasScene
from robot_cl.evaluate.closed_loop import EvalOptions, run_and_score
from robot_cl.evaluate.metrics import Score, with_interval
from robot_cl.evaluate.scores import Scores
from robot_cl.rollout.episode import Attempt
from robot_cl.rollout.limits import with_time_for
from robot_cl.rollout.robots import is_simulator, policy_rollout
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
    """The Pearson correlation of the two outcomes. None if either has never varied."""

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
    """Returns the robot's start states that were not trained on, the newest first."""
    if not is_simulator(robot) or not isinstance(robot.target, Arrangeable):
        raise InputError("With twin=true, give a simulator as robot=. `robot-cl fit` writes one.")
    trained = {id_ for version in workspace.versions.versions() for id_ in version.episodes}
    episodes = _with_start_state(workspace, task)
    seen = {_scene(e) for e in episodes if e.for_training or e.origin.practice or e.id in trained}
    distinct = {_scene(e): e for e in episodes if _scene(e) not in seen}
    if not distinct:
        raise InputError(
            f"No rollout of {task.name} has a start state with all its objects. Run some on the "
            "robot while their poses are published on object_poses."
        )
    return [_attempt(episode, task) for episode in reversed(distinct.values())]


def in_twin(options: EvalOptions) -> tuple[Scores, Agreement]:
    """Evaluates a version in the digital twin, from the start states of the robot's episodes."""
    workspace, robot = options.workspace, options.robot_for(options.tasks)
    tasks, rollout = options.simulated_tasks(), options.rollout_on(robot)
    work = [(rollout, recorded_starts(workspace, t, robot)[: options.episodes]) for t in tasks]
    scores = run_and_score(options, work)
    return scores, agreement(workspace, tasks, robot, options.worker_count(), options.device)


def agreement(
    workspace: Workspace, tasks: Sequence[Task], robot: Config, workers: int | None, device: str
) -> Agreement:
    """Runs the robot's judged rollouts again in the twin `robot`, and compares the outcomes."""
    work, on_robot = [], []
    for version in workspace.versions.versions():
        for task in tasks:
            judged = [
                episode
                for episode in _with_start_state(workspace, task)
                if episode.origin.version == version.name
                and episode.labels.instruction == task.instruction
                and _is_comparable(episode)
            ][-_MAX_COMPARED:]
            if judged:
                attempts = [_attempt(episode, with_time_for(task, version)) for episode in judged]
                work.append((policy_rollout(workspace, version, robot, device), attempts))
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


def _is_comparable(episode: Episode) -> bool:
    """Returns false for practice, which explores, and for back ends, which may mix versions."""
    if episode.origin.practice or DECISIONS in episode.layout.arrays:
        return False
    return episode.origin.kind == "rollout" and episode.labels.success is not None


def _with_start_state(workspace: Workspace, task: Task) -> list[Episode]:
    names = {thing.name for thing in task.objects} if isinstance(task, HasScene) else set()
    return [
        episode
        for episode in workspace.episodes
        if episode.labels.task == task.name
        and not (episode.labels.retired or episode.origin.simulated)
        and (start := episode.origin.start)
        and names <= start["objects"].keys()
    ]


def _scene(episode: Episode) -> str:
    """Returns a key that is shared by the trials of a pair, and by a branch and its parent."""
    origin = episode.origin
    if origin.trial:
        return repr(origin.trial)
    return str(origin.parent["episode"]) if origin.parent else episode.id


def _attempt(episode: Episode, task: Task) -> Attempt:
    return Attempt(task, start_seed("twin", episode.id), start=episode.origin.start)
