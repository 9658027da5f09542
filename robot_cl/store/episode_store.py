"""All of a workspace's episodes."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

from filelock import FileLock

from robot_cl.core import InputError, Spec, check_name, unknown_name
from robot_cl.store.arrays import METADATA, group_metadata
from robot_cl.store.episode import Episode, Labels, Origin
from robot_cl.store.files import (
    DamagedError,
    read_json,
    read_record,
    stamped,
    unstamped,
    write_atomically,
    write_record,
)
from robot_cl.store.writer import EpisodeWriter

_log = logging.getLogger(__name__)


class EpisodeStore:
    """Any number of processes may read and write at once: each episode has a group to itself."""

    def __init__(self, workspace: str | Path) -> None:
        workspace = Path(workspace).absolute()
        self.path = workspace / "episodes"
        self._drafts = workspace / "drafts"
        self._labels = workspace / "labels"

    def writer(self, spec: Spec, labels: Labels, origin: Origin) -> EpisodeWriter:
        try:
            _read_attributes(self.path)
        except DamagedError:  # Or missing. It holds nothing that could be lost.
            write_atomically(self.path / METADATA, group_metadata(stamped({})))
        return EpisodeWriter(self.path, self._drafts, spec, labels, origin)

    def ids(self) -> list[str]:
        return sorted(path.name for path in self.path.glob("[!.]*") if path.is_dir())

    def episodes(self) -> list[Episode]:
        """Returns every readable episode, oldest first, and warns of any that is not."""
        episodes = []
        for episode_id in self.ids():
            try:
                episodes.append(self._load(episode_id))
            except DamagedError as error:
                _log.warning("Skipping episode %s: %s", episode_id, error)
        return sorted(episodes, key=lambda episode: episode.created)

    def get(self, episode_id: str) -> Episode:
        if not (self.path / check_name("episode", episode_id)).is_dir():
            raise unknown_name("episode", episode_id, self.ids())
        return self._load(episode_id)

    def relabel(self, episode: Episode, **changes: Any) -> Episode:
        """Changes some of an episode's `Labels`, leaving its recording untouched."""
        self._labels.mkdir(exist_ok=True)
        with FileLock(self._labels / ".lock"):
            labels = dataclasses.replace(self._load(episode.id).labels, **changes)
            write_record(self._labels / f"{episode.id}.json", dataclasses.asdict(labels))
        return dataclasses.replace(episode, labels=labels)

    def _load(self, episode_id: str) -> Episode:
        path, changed = self.path / episode_id, self._labels / f"{episode_id}.json"
        attributes = _read_attributes(path)
        labels = read_record(changed) if changed.exists() else attributes.get("labels", {})
        try:
            return Episode(
                id=episode_id,
                path=path,
                spec=Spec.from_json(attributes["spec"]),
                steps=attributes["steps"],
                created=attributes["created"],
                interrupted=attributes["interrupted"],
                origin=Origin(**attributes["origin"]),
                labels=Labels(**labels),
            )
        except (KeyError, TypeError, InputError) as error:
            raise DamagedError(f"{path} has damaged metadata ({error!r}).") from error


def _read_attributes(group: Path) -> dict[str, Any]:
    metadata = read_json(group / METADATA)
    attributes = metadata.get("attributes") if isinstance(metadata, dict) else None
    return unstamped(attributes, group / METADATA)
