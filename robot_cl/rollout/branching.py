"""Begins new episodes from a moment of a stored one."""

import contextlib
import functools
from collections.abc import Sequence

from robot_cl.config import Config
from robot_cl.core import InputError, SimClock, Task, check_count
from robot_cl.core.abilities import HasScene, opened
from robot_cl.rollout.episode import Attempt
from robot_cl.rollout.playback import SNAPSHOTS, check_replayable, lead_in, root_of
from robot_cl.store import Episode
from robot_cl.store.records import BranchPoint
from robot_cl.workspace.editing import relabel
from robot_cl.workspace.workspace import Workspace


def is_restorable(episode: Episode) -> bool:
    """Returns whether an episode holds a simulator's state at each step."""
    return SNAPSHOTS in episode.layout.arrays


def scene_of(workspace: Workspace, episode: Episode) -> Task:
    """Returns the task that the robot was reset to, whatever the episode is labelled now."""
    if workspace.catalog.knows(episode.origin.task):
        return workspace.task(episode.origin.task)
    return Task(episode.origin.task, episode.labels.instruction)


def scene_note(episode: Episode) -> str:
    return f"Set the scene up as when {root_of(episode).id} began."


def branch(
    episode: Episode, step: int, task: Task, simulator: bool = True, speed: float = 1.0
) -> Attempt:
    """Returns an attempt that begins at a step, which a simulator restores and an arm replays."""
    check_count("step", step, 0, episode.steps - 1)
    check_replayable(episode)
    note = ""
    if not simulator:
        note = f"{scene_note(episode)} The robot will replay its way to step {step}."
    elif not (is_restorable(episode) or episode.origin.simulated or episode.origin.start):
        raise InputError(
            f"A simulator cannot tell where things were in episode {episode.id}. Give the robot= "
            "that recorded it."
        )
    return Attempt(
        task,
        episode.origin.seed or 0,
        note=note,
        origin={"parent": BranchPoint(episode=episode.id, step=step), "held_out": False},
        lead_in=functools.partial(lead_in, episode, step, speed),
    )


def with_goal_reached(
    workspace: Workspace, episode: Episode, robot: Config, tasks: Sequence[Task]
) -> Episode:
    """Relabels a failed rollout as a success of another task whose goal it reached, if any."""
    if episode.labels.success is not False or episode.interventions() or not is_restorable(episode):
        return episode
    first, last = episode.read(SNAPSHOTS)[[0, -1]]
    with opened(robot(clock=SimClock())) as simulator:
        for task in tasks:
            with contextlib.suppress(InputError):  # It has another scene.
                simulator.reset(task, episode.origin.seed or 0)
                simulator.restore(first)
                was_done = simulator.succeeded()
                simulator.restore(last)
                # A task's `avoid` rules were not checked during the episode.
                has_rules = isinstance(task, HasScene) and task.avoid
                if simulator.succeeded() and not was_done and not has_rules:
                    labels = {"task": task.name, "instruction": task.instruction, "success": True}
                    return relabel(workspace, episode, **labels)
    return episode
