"""Changes to episodes that a person asks for: new labels, a move to another task, a purge."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from robot_cl.core import InputError
from robot_cl.progress import progress_bar
from robot_cl.store import Episode
from robot_cl.store.labels import PRECAUTION
from robot_cl.workspace.exclusions import goal_judged_by
from robot_cl.workspace.workspace import Workspace, check_instruction

_log = logging.getLogger(__name__)


def edit_labels(
    workspace: Workspace,
    task: str | None,
    episode: str | Sequence[str] | None,
    changes: Mapping[str, Any],
) -> list[Episode] | None:
    """Changes the labels of the selected episodes, and returns those episodes.

    Returns None if `episode` was purged. Its labels still change, which resolves a conflict that
    `pull` has named.

    Args:
        changes: New values by label. The `task` may be a name or the path of a task file.
    """
    changes = dict(changes)
    if "task" in changes:
        new_task = workspace.task(changes["task"], changes.get("instruction"), may_be_new=True)
        workspace.select(task, episode)  # A wrong selection must not leave a task file behind.
        workspace.adopt(changes["task"])
        changes.update(task=new_task.name, instruction=new_task.instruction)
    if "instruction" in changes:
        changes["instruction"] = check_instruction(changes["instruction"])
    if isinstance(episode, str) and episode in workspace.store.purged_ids():
        workspace.store.labels.set(episode, changes)
        return None
    if task is None and episode is None:
        raise InputError("Say which episodes to change, with episode=ID or task=NAME.")
    selected = workspace.select(task, episode)
    return workspace.as_seen([relabel(workspace, each, **changes) for each in selected])


def relabel(workspace: Workspace, episode: Episode, **changes: Any) -> Episode:
    """Changes an episode's labels, and notes which goal the episode then counts for.

    A verdict refers to the task's present goal, and so does a move to a task with another goal.
    If a task is only renamed, its episodes keep the goal that they had.
    """
    if episode.origin.simulated or episode.origin.goal:
        files, old_task = workspace.task_files, episode.labels.task
        task = changes.get("task", old_task)
        goal = before = goal_judged_by(episode, files.first_goals([episode]))
        if task != old_task and files.goal(old_task) not in (None, files.goal(task)):
            goal = files.goal(task) or before
        elif changes.get("success") is not None:
            goal = files.editable_goal(task) or before
        if goal and (goal != before or task != old_task):
            changes["goal"] = goal
    return workspace.store.relabel(episode, **changes)


def purgeable(workspace: Workspace, episodes: Sequence[Episode]) -> list[Episode]:
    """Returns the episodes that a person has retired, without those that only `check` retired."""
    found = []
    for episode in (each for each in episodes if each.labels.retired):
        if workspace.store.labels.changes(episode.id).get("retired") == PRECAUTION:
            _log.warning(
                "%s is kept, as it is retired only because its labels were lost. Name it as "
                "episode= to purge it.",
                episode.id,
            )
        else:
            found.append(episode)
    return found


def purge_episodes(workspace: Workspace, episodes: Sequence[Episode]) -> int:
    """Deletes retired episodes permanently, and returns the number of bytes freed."""
    with progress_bar("Purging", len(episodes), "episodes") as bar:
        return workspace.store.purge(episodes, bar.update)
