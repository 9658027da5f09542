"""Finds the episodes that no label rules out, but that would mislead a training."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from robot_cl.core import Task
from robot_cl.core.abilities import HasScene, environment_of
from robot_cl.store import Episode
from robot_cl.store.files import DamagedError
from robot_cl.workspace.versions import fingerprint

OUTDATED = "recorded for an earlier goal"


def goal_of(task: Task) -> str | None:
    """Returns a digest of a task's goal, or None if no simulator can judge the task."""
    if not task.simulated:
        return None
    goal, avoid = (task.goal, task.avoid) if isinstance(task, HasScene) else ((), ())
    predicates = {
        key: sorted((each.name, each.objects) for each in some)
        for key, some in (("goal", goal), ("avoid", avoid))
    }
    return fingerprint(predicates | {"environment": environment_of(task)})


def lacks_goal(episode: Episode) -> bool:
    """Returns whether a simulated episode has no goal digest, as release b904c91 stored none."""
    return episode.origin.simulated and not (episode.origin.goal or episode.labels.goal)


def goal_judged_by(episode: Episode, first_goals: Mapping[str, str]) -> str | None:
    """Returns the digest of the goal that the episode's success refers to, if that is known."""
    origin, labels = episode.origin, episode.labels
    if lacks_goal(episode):
        return first_goals.get(labels.task)
    # A rollout that is labelled with another task that it did was not judged by its origin's goal.
    is_same_task = origin.task in (labels.task, *(labels.former_tasks or ()))
    return labels.goal or (origin.goal if is_same_task else None)


def outdated(
    episodes: Iterable[Episode],
    goal_now: Callable[[str], str | None],
    first_goals: Mapping[str, str],
) -> dict[str, str]:
    """Returns, by id, a reason for each episode whose task now has another goal."""
    found = {}
    for episode in episodes:
        then = goal_judged_by(episode, first_goals)
        if then is not None and (goal_now(episode.labels.task) or then) != then:
            found[episode.id] = OUTDATED
    return found


def duplicates(episodes: Iterable[Episode]) -> dict[str, str]:
    """Returns, by id, a reason for each simulated episode that repeats another.

    Two workspaces with one seed simulate the same episodes, and `pull` brings them together. The
    original is a failed one if there is any, and it stays the original when it is retired.
    """
    alike: dict[tuple[object, ...], list[Episode]] = {}
    for episode in episodes:
        origin, labels = episode.origin, episode.labels
        if origin.simulated and origin.seed is not None and not origin.led:
            key = origin.kind, origin.seed, origin.robot, labels.task, labels.instruction
            alike.setdefault((*key, origin.goal, episode.steps), []).append(episode)
    found = {}
    for some in alike.values():
        originals: list[Episode] = []
        for episode in sorted(some, key=lambda each: (each.labels.success is not False, each.id)):
            if first := next((each for each in originals if _are_equal(each, episode)), None):
                found[episode.id] = f"a duplicate of {first.id}"
            else:
                originals.append(episode)
    return found


def _are_equal(first: Episode, second: Episode) -> bool:
    if (first.spec, first.origin.robot_settings) != (second.spec, second.origin.robot_settings):
        return False
    try:
        return all(
            np.array_equal(first.read(array), second.read(array), equal_nan=True)
            for array in ("steps/executed", "steps/target")
        )
    except DamagedError:  # Whatever learns from it will say so.
        return False
