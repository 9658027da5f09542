"""The workspace's episodes, kept in memory so that a list reads only what has changed."""

import contextlib
import os
import threading
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from robot_cl.core import InputError
from robot_cl.store import Episode, EpisodeStore
from robot_cl.workspace.episode_rows import episode_rows

_SUCCESS = {"success": True, "failure": False, "unlabelled": None}


class Search(BaseModel):
    task: str | None = None
    kind: str | None = None
    outcome: Literal["success", "failure", "unlabelled"] | None = None
    retired: bool = False
    text: str = ""
    """Part of an id, an instruction or a version's name."""
    offset: int = Field(0, ge=0)
    limit: int = Field(50, ge=1, le=500)

    def matches(self, episode: Episode) -> bool:
        labels, origin = episode.labels, episode.origin
        return (
            labels.retired == self.retired
            and self.task in (None, labels.task)
            and self.kind in (None, origin.kind)
            and (self.outcome is None or labels.outcome == _SUCCESS[self.outcome])
            and self.text.lower()
            in f"{episode.id} {labels.instruction} {origin.version or ''}".lower()
        )


class EpisodeIndex:
    """Caches the episodes, and follows what other processes record, label and purge."""

    def __init__(self, workspace: Path) -> None:
        self.store = EpisodeStore(workspace)
        self._lock = threading.Lock()
        self._episodes: dict[str, Episode] = {}
        self._seen: set[str] = set()
        """Includes the damaged episodes, so that each is reported only once."""
        self._stamps = self._label_stamps()
        self.episodes()

    def episodes(self) -> list[Episode]:
        """Returns all episodes, newest first."""
        with self._lock:
            self.store.recover()
            stamps, ids = self._label_stamps(), set(self.store.ids())
            for gone in self._seen - ids:
                self._episodes.pop(gone, None)
            for changed in {key for key, _ in stamps ^ self._stamps} & ids & self._seen:
                self._episodes.pop(changed, None)
                with contextlib.suppress(InputError):
                    self._episodes[changed] = self.store.get(changed)
            if ids - self._seen:
                self._episodes |= {each.id: each for each in self.store.episodes(but=self._seen)}
            self._seen, self._stamps = ids | self._episodes.keys(), stamps
            return sorted(self._episodes.values(), key=lambda each: each.created, reverse=True)

    def page(self, search: Search) -> dict[str, Any]:
        episodes = self.episodes()
        found = [each for each in episodes if search.matches(each)]
        return {
            "total": len(found),
            "episodes": [row(each) for each in found[search.offset :][: search.limit]],
            "tasks": sorted({each.labels.task for each in episodes}),
            "kinds": sorted({each.origin.kind for each in episodes}),
        }

    def rows(self, ids: Iterable[str]) -> list[dict[str, Any]]:
        """Returns a row for each episode that is neither purged nor damaged."""
        rows = []
        for episode_id in ids:
            with contextlib.suppress(InputError):
                rows.append(row(self.store.get(episode_id)))
        return rows

    def labelled(self, episode: Episode) -> dict[str, Any]:
        """Returns what may change about an episode: its labels, branches and progress curve."""
        others, judgement = reversed(self.episodes()), episode.labels.judged
        branches = [
            row(e) for e in others if (at := e.origin.parent) and at["episode"] == episode.id
        ]
        progress = None if judgement is None else judgement["progress"]
        return row(episode) | {"branches": branches, "progress": progress}

    def _label_stamps(self) -> set[tuple[str, tuple[int, int]]]:
        """Returns each label file's inode and time. The inode shows what a coarse clock misses."""
        stamps = set()
        with contextlib.suppress(FileNotFoundError), os.scandir(self.store.labels.path) as entries:
            for entry in entries:
                if entry.name.endswith(".json"):
                    stamp = entry.inode(), entry.stat().st_mtime_ns
                    stamps.add((entry.name.removesuffix(".json"), stamp))
        return stamps


def row(episode: Episode) -> dict[str, Any]:
    """Returns a row of the verb `episodes`, without the path, and with the date and the verdict."""
    fields = asdict(episode_rows([episode])[0])
    del fields["path"]
    labels, judgement = episode.labels, None
    if labels.judged is not None:  # Its curve would be most of a list's bytes.
        judgement = {key: labels.judged[key] for key in ("critic", "success")}
    return fields | {"created": episode.created, "outcome": labels.outcome, "judgement": judgement}
