"""What a version has learned, in terms of the episodes as they are labelled now."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from robot_cl.learn.versions import Version
from robot_cl.store import Episode


def ancestry(version: Version, versions: Iterable[Version]) -> list[Version]:
    """Returns those whose weights it continues, oldest first, and then itself."""
    by_name, found = {each.name: each for each in versions}, [version]
    while parent := by_name.pop(found[0].continues_from or "", None):
        found.insert(0, parent)
    return found


def new_names(tasks: Iterable[str], episodes: Sequence[Episode]) -> dict[str, str]:
    """A task is renamed once all of its demonstrations have been moved, mostly to one other."""
    shown = [e for e in episodes if e.origin.kind == "demonstration" and not e.labels.retired]
    left, names = {episode.labels.task for episode in shown}, {}
    for task in (task for task in tasks if task not in left):
        moved = (e for e in shown if task in (e.origin.task, *(e.labels.former_tasks or ())))
        for name, _ in Counter(episode.labels.task for episode in moved).most_common(1):
            names[task] = name
    return names


def renamed(version: Version, names: Mapping[str, str]) -> Version:
    """Returns the record with its tasks under their new names. What is stored does not change."""

    def rekeyed[T](by_task: Mapping[str, T]) -> dict[str, T]:
        return {names.get(task, task): value for task, value in by_task.items()}

    if names.keys().isdisjoint(version.tasks):
        return version
    config = dict(version.config)
    for key in config.keys() & {"demonstration_s", "instructions"}:
        config[key] = rekeyed(config[key])
    if "practised" in config:
        config["practised"] = [names.get(task, task) for task in config["practised"]]
    task = names.get(version.task, version.task)
    return replace(version, task=task, tasks=rekeyed(version.tasks), config=config)


def with_local_versions(episodes: Sequence[Episode], versions: Iterable[Version]) -> list[Episode]:
    """Gives each episode's version the name that it has here, where another may have taken its own.

    One that is not here keeps its name, unless that is taken.
    """
    names = {version.created: version.name for version in versions}
    taken = set(names.values())

    def local(episode: Episode) -> Episode:
        origin = episode.origin
        created = origin.version_created
        if created is None and origin.trial and "created" in origin.trial:
            created = origin.trial["created"][origin.trial["versions"].index(origin.version)]
        if created is None:
            return episode
        name = names.get(created, None if origin.version in taken else origin.version)
        if name == origin.version:
            return episode
        return replace(episode, origin=replace(origin, version=name))

    return [*map(local, episodes)]


def withdrawn(
    versions: Sequence[Version], episodes: Iterable[Episode], purged: set[str]
) -> dict[str, list[str]]:
    """Returns, by version, what it or an ancestor imitated and would not now. Oldest come first."""
    failed, gone = set[str](), set(purged)
    for episode in episodes:
        if episode.labels.retired:
            gone.add(episode.id)
        elif _has_failed(episode):
            failed.add(episode.id)
    found: dict[str, list[str]] = {}
    for version in versions:
        # A residual and a critic learn from failures as what they are.
        unwanted = gone if version.residual or version.config.get("judging") else gone | failed
        inherited = found.get(version.continues_from or "", [])
        found[version.name] = sorted(unwanted.intersection(version.episodes).union(inherited))
    return found


def _has_failed(episode: Episode) -> bool:
    """A failure is rightly learned from for its corrections, and for another task that it did."""
    if episode.origin.kind == "correction" or "instead" in (episode.labels.judged or {}):
        return False
    return episode.labels.success is False
