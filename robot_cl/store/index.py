"""A summary of every episode in one file, so that a large store opens quickly.

It is only a cache. The folders decide what exists, and an entry counts only while its episode's
metadata is the very file that it was read from.
"""

import contextlib
import functools
import json
import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from robot_cl.core import InputError, Spec
from robot_cl.store.arrays import METADATA
from robot_cl.store.episode import Episode, Labels, Origin, read_attributes
from robot_cl.store.files import FORMAT_VERSION, DamagedError, log_line, read_log, write_atomically

_Entry = dict[str, Any]


class Index:
    def __init__(self, path: Path, episodes: Path) -> None:
        self.path = path
        self._episodes = episodes

    def add(self, episode_id: str) -> None:
        with contextlib.suppress(OSError):
            self._append(log_line(self._entry(episode_id)))

    def read(self, episode_id: str) -> Episode:
        """Reads one episode from its own metadata, with the labels that it was recorded with."""
        return self._episode(self._entry(episode_id))

    def read_all(self, ids: Iterable[str]) -> dict[str, Episode]:
        """Returns the readable episodes by id, and updates the file. `read` explains the others."""
        # Entries are not kept, as so many dicts would set off the garbage collector.
        found: dict[str, Episode] = {}
        wanted = set(ids)
        lines, added, named = 0, [], set(wanted)
        with contextlib.suppress(OSError):
            for entry in read_log(self.path):
                lines += 1
                if entry is not None:
                    named.add(entry["id"])
                if self._is_current(entry) and entry["id"] in wanted:
                    with contextlib.suppress(DamagedError):  # Its metadata is read below.
                        found[entry["id"]] = self._episode(entry)
        for episode_id in sorted(wanted - found.keys()):
            with contextlib.suppress(DamagedError):
                found[episode_id] = self._episode(entry := self._entry(episode_id))
                added.append(log_line(entry))
        with contextlib.suppress(OSError):  # The disk may be full or read-only.
            if added:
                self._append(b"".join(added))
        if lines + len(added) > 1.25 * len(named) + 10:
            self.compact()
        return found

    def compact(self, without: Collection[str] = ()) -> None:
        """Keeps only each episode's last line. A deleted one's stays, so `check` can report it."""
        with contextlib.suppress(OSError):
            last = {e["id"]: log_line(e) for e in read_log(self.path) if e is not None}
            write_atomically(self.path, b"".join(last[id_] for id_ in last if id_ not in without))

    def rebuild(self, ids: Iterable[str]) -> None:
        self.path.unlink(missing_ok=True)
        self.read_all(ids)

    def ids(self) -> set[str]:
        """Returns the episodes that it has seen, whether or not they are still there."""
        entries = read_log(self.path) if self.path.exists() else ()
        return {entry["id"] for entry in entries if entry}

    def is_damaged(self) -> bool:
        return self.path.exists() and None in read_log(self.path)

    def _append(self, lines: bytes) -> None:
        """Appends lines, and undoes a partial write, which `check` would report as damage."""
        with self.path.open("ab", buffering=0) as file:
            if (written := file.write(lines)) < len(lines):
                file.truncate(file.tell() - written)

    def _is_current(self, entry: _Entry | None) -> bool:
        if entry is None or entry["format_version"] != FORMAT_VERSION:
            return False
        return bool(entry["file"] == self._identify(entry["id"]))

    def _identify(self, episode_id: str) -> list[int]:
        try:
            # Not by pathlib, which would take longer than everything else here.
            found = os.stat(f"{self._episodes}/{episode_id}/{METADATA}")  # noqa: PTH116
        except OSError:
            return []
        return [found.st_size, found.st_mtime_ns]

    def _entry(self, episode_id: str) -> _Entry:
        file = self._identify(episode_id)
        attributes = read_attributes(self._episodes / episode_id)
        attributes.pop("layout", None)
        # As text, so that episodes with the same spec share one object.
        spec = json.dumps(attributes.get("spec"), separators=(",", ":"))
        known = {"format_version": FORMAT_VERSION, "id": episode_id, "file": file, "spec": spec}
        return attributes | known

    def _episode(self, entry: _Entry) -> Episode:
        try:
            return Episode(
                id=entry["id"],
                folder=self._episodes,
                spec=_spec(entry["spec"]),
                steps=entry["steps"],
                usable=entry["usable"],
                created=entry["created"],
                interrupted=entry["interrupted"],
                origin=Origin(**entry["origin"]),
                labels=Labels(**entry["labels"]),
            )
        except (KeyError, TypeError, InputError) as error:
            path = self._episodes / entry["id"]
            raise DamagedError(f"{path} has damaged metadata ({error!r}).") from error


@functools.lru_cache(maxsize=256)
def _spec(text: str) -> Spec:
    return Spec.from_json(json.loads(text))
