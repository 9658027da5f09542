"""Finds each episode in the videos of a v3.0 data set, where many episodes share a file.

The episode table says where they are, but merges and edits leave it with gaps and stale values.
LeRobot appends episodes in order, so videos with exactly a frame for each row need no table.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from robot_cl.core.text import naturally
from robot_cl.store.formats.lerobot.meta import Meta
from robot_cl.store.formats.mp4 import read_mp4
from robot_cl.store.formats.recording import UnreadableError


@dataclass(frozen=True)
class Place:
    path: Path
    start_s: float
    end_s: float
    """The time just after the last frame."""


class VideoPlaces:
    """Where one camera's episodes are."""

    def __init__(self, meta: Meta, key: str) -> None:
        self._meta, self._key, self._period_s = meta, key, 1 / meta.info["fps"]
        self._stated = dict(self._in_table())
        found = None if self._is_seamless() else self._in_files()
        if found is None or self._is_another_order(found):
            self._places, self._contested = self._mended()
        else:
            self._places, self._contested = found, {}

    def of(self, episode: int) -> Place:
        if (other := self._contested.get(episode)) is not None:
            raise UnreadableError(
                f"meta gives the same frames to episode {other}, and the files do not show whose "
                "they are."
            )
        if episode not in self._places:
            raise UnreadableError("meta does not say where its video is, nor do the files show it.")
        return self._places[episode]

    def is_corrected(self, episode: int) -> bool:
        """Whether the episode is elsewhere than the table says."""
        stated, place = self._stated.get(episode), self._places[episode]
        return not (
            stated and self._starts_at(stated, place) and self._near(stated.end_s, place.end_s)
        )

    def _in_table(self) -> Iterator[tuple[int, Place]]:
        prefix, rows = f"videos/{self._key}", self._meta.episodes
        # A column that is absent altogether may mean that there is only one file.
        columns = (f"{prefix}/chunk_index", f"{prefix}/file_index")
        needed = [column for column in columns if any(column in row for row in rows.values())]
        for episode, row in rows.items():
            if all(column in row for column in (*needed, f"{prefix}/from_timestamp")):
                start_s = row[f"{prefix}/from_timestamp"]
                end_s = row.get(f"{prefix}/to_timestamp") or start_s + self._lasts_s(episode)
                yield episode, Place(self._meta.video_file(episode, self._key), start_s, end_s)

    def _is_seamless(self) -> bool:
        """Whether the table is as LeRobot writes it, which saves reading all videos twice."""
        for path, episodes in _by_file(self._stated).items():
            end_s = 0.0
            for episode in episodes:
                place = self._stated[episode]
                if not (self._near(place.start_s, end_s) and path.exists()):
                    return False
                if not self._near(place.end_s, end_s := place.start_s + self._lasts_s(episode)):
                    return False
        return len(self._stated) == len(self._meta.episodes)

    def _in_files(self) -> dict[int, Place] | None:
        """Deals the frames out to the episodes. Returns None unless each file comes out even."""
        places, episodes = {}, iter(self._meta.episodes)
        for path in sorted(self._meta.video_files(self._key), key=naturally):
            try:
                times, first = read_mp4(path).times, 0
            except UnreadableError:
                return None
            while first < len(times):
                episode = next(episodes, None)
                steps = 0 if episode is None else self._meta.length(episode)
                if episode is None or not 0 < steps <= len(times) - first:
                    return None
                end_s = times[first + steps - 1] + self._period_s
                places[episode] = Place(path, float(times[first]), float(end_s))
                first += steps
        return places if len(places) == len(self._meta.episodes) else None

    def _is_another_order(self, found: Mapping[int, Place]) -> bool:
        """Whether the table differs from `found`, and yet everything that it says can be true."""
        ends_s = {place.path: place.end_s for place in found.values()}
        for path, episodes in _by_file(self._stated).items():
            limits_s = [*(self._stated[e].start_s for e in episodes[1:]), ends_s.get(path, 0.0)]
            for episode, limit_s in zip(episodes, limits_s, strict=True):
                room_s = limit_s - self._stated[episode].start_s
                if room_s < self._lasts_s(episode) - self._period_s / 2:
                    return False
        return not all(self._starts_at(place, found[e]) for e, place in self._stated.items())

    def _mended(self) -> tuple[dict[int, Place], dict[int, int]]:
        """Returns the table's places, and for each episode that shares frames, with which other."""
        places, contested = dict(self._stated), dict[int, int]()
        for episodes in _by_file(self._stated).values():
            for at, episode in enumerate(episodes):
                place, limit_s = places[episode], math.inf
                whole_s = place.start_s + self._lasts_s(episode)
                for other in itertools.islice(episodes, at + 1, None):
                    limit_s = min(limit_s, start_s := places[other].start_s)
                    if start_s > min(place.end_s, whole_s) - 1.5 * self._period_s:
                        break
                    contested |= {episode: other, other: episode}
                # Some tools give the time of the last frame itself as the end.
                end_s = (
                    whole_s if self._near(place.end_s + self._period_s, whole_s) else place.end_s
                )
                places[episode] = replace(place, end_s=min(end_s, limit_s))
        return places, contested

    def _lasts_s(self, episode: int) -> float:
        return float(self._meta.length(episode) * self._period_s or math.inf)

    def _starts_at(self, first: Place, second: Place) -> bool:
        return first.path == second.path and self._near(first.start_s, second.start_s)

    def _near(self, first_s: float, second_s: float) -> bool:
        return bool(first_s == second_s or abs(first_s - second_s) < self._period_s / 2)


def _by_file(places: Mapping[int, Place]) -> dict[Path, list[int]]:
    """Returns each file's episodes, by their start."""
    episodes = defaultdict(list)
    for episode in sorted(places, key=lambda each: places[each].start_s):
        episodes[places[episode].path].append(episode)
    return episodes
