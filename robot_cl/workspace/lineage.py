"""What a version has learned, in terms of the episodes as they are labelled now."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from robot_cl.store import Episode
from robot_cl.workspace.exclusions import OUTDATED
from robot_cl.workspace.versions import Version


def new_names(versions: Sequence[Version], episodes: Sequence[Episode]) -> dict[str, str]:
    """Returns the new name of each renamed task, by its old name.

    A task is renamed once all of its demonstrations have been moved, and takes the name of the task
    that got the most. Moving them to a task that was learned beside it only corrects their labels.
    """
    shown = [episode for episode in episodes if episode.origin.kind == "demonstration"]
    left, names = {episode.labels.task for episode in shown}, {}
    for task in {task for version in versions for task in version.tasks} - left:
        moved = (e for e in shown if task in (e.origin.task, *(e.labels.former_tasks or ())))
        for name, _ in Counter(episode.labels.task for episode in moved).most_common(1):
            if not any({task, name} <= version.tasks.keys() for version in versions):
                names[task] = name
    return names


def renamed(version: Version, names: Mapping[str, str]) -> Version:
    """Returns the record with its tasks under their new names. What is stored does not change."""

    def rekeyed[T](by_task: Mapping[str, T]) -> dict[str, T]:
        return {names.get(task, task): value for task, value in by_task.items()}

    if names.keys().isdisjoint(version.tasks):
        return version
    config = version.config.copy()
    if "demonstration_s" in config:
        config["demonstration_s"] = rekeyed(config["demonstration_s"])
    if "instructions" in config:
        config["instructions"] = rekeyed(config["instructions"])
    if "practised" in config:
        config["practised"] = [names.get(task, task) for task in config["practised"]]
    task = names.get(version.task, version.task)
    return replace(version, task=task, tasks=rekeyed(version.tasks), config=config)


def with_local_versions(episodes: Sequence[Episode], versions: Iterable[Version]) -> list[Episode]:
    """Gives each episode's version its local name, as `pull` may have renamed the version.

    A version that is not here keeps its name, unless another version has that name.
    """
    names = {version.created: version.name for version in versions}
    taken = set(names.values())

    def local(episode: Episode) -> Episode:
        origin = episode.origin
        created = origin.version_created
        if created is None and origin.version and origin.trial and "created" in origin.trial:
            created = origin.trial["created"][origin.trial["versions"].index(origin.version)]
        if created is None:
            return episode
        name = names.get(created, None if origin.version in taken else origin.version)
        if name == origin.version:
            return episode
        return replace(episode, origin=replace(origin, version=name))

    return [local(episode) for episode in episodes]


def withdrawn(
    versions: Sequence[Version], episodes: Iterable[Episode], purged: set[str]
) -> dict[str, list[str]]:
    """Returns, by version, the episodes that its lineage imitated and would not imitate now.

    Args:
        versions: Oldest first.
    """
    failed, gone = dict[str, str](), set(purged)
    for episode in episodes:
        if episode.labels.retired or episode.left_out == OUTDATED:
            gone.add(episode.id)
        elif _has_failed(episode):
            failed[episode.id] = episode.labels.task
    found: dict[str, list[str]] = {}
    for version in versions:
        unwanted = set(gone)
        # Residuals and reward models learn from failures on purpose, and distillation uses only
        # their observations.
        if not (version.residual or version.config.get("judging")):
            distilled = version.config.get("distilled", ())
            unwanted.update(each for each, task in failed.items() if task not in distilled)
        inherited = found.get(version.continues_from or "", [])
        found[version.name] = sorted(unwanted.intersection(version.episodes).union(inherited))
    return found


def _has_failed(episode: Episode) -> bool:
    """Returns whether it failed, and was not learned for a correction or for another task."""
    if episode.origin.kind == "correction" or "instead" in (episode.labels.judged or ()):
        return False
    return episode.labels.success is False
