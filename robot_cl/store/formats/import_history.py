"""What earlier imports have left in a workspace, also where their episodes have been purged."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from robot_cl.store import Episode, EpisodeStore

About = dict[str, str]
"""An origin's `imported`."""
Span = Sequence[float]


class History:
    """`imports.log` has a line for each imported episode, and for each label that one was given.

    Attributes:
        stored: All episodes, by id.
    """

    def __init__(self, store: EpisodeStore) -> None:
        self.stored = {episode.id: episode for episode in store.episodes()}
        self.purged = store.purged_ids()
        self._path = store.workspace / "imports.log"
        self._readings: dict[object, list[Episode]] = defaultdict(list)
        for episode in self.stored.values():
            if about := episode.origin.imported:
                for identity in (*_identities(about, stored=True), _renumbered(about)):
                    self._readings[identity].append(episode)
        self._lines = set[tuple[Any, ...]]()
        for line in self._path.read_bytes().splitlines() if self._path.exists() else ():
            with contextlib.suppress(ValueError, TypeError):  # A crash may have torn it.
                self._lines.add(tuple(json.loads(line)))
        self._gone: dict[str, list[Span]] = defaultdict(list)
        for episode_id, key, *values in filter(lambda line: len(line) > 2, self._lines):
            if key == "was" and episode_id in self.purged:
                self._gone[values[0]].append(values[1:])

    def readings_of(self, about: About) -> tuple[list[Episode], bool]:
        """Returns a recording's earlier imports, and whether it has since been renumbered."""
        keys = _identities(about, stored=False)
        found = [*{e.id: e for key in keys for e in self._readings.get(key, ())}.values()]
        if found or "lerobot" not in about["format"] or "numbers" not in about:
            return found, False
        return self._readings.get(_renumbered(about), []), True

    def was_purged(self, about: About, span: Span, earlier: Collection[Episode]) -> bool:
        """Whether this part of a recording was purged, other than as an outdated reading."""
        in_use = [span_of(episode) for episode in earlier if not episode.labels.retired]
        return any(
            overlap(gone, span) and not any(overlap(gone, other) for other in in_use)
            for gone in self._gone.get(_digest(about), ())
        )

    def was_given(self, episode: Episode, key: str, value: str | None) -> bool:
        """Whether an import has stated this label before, so that any other is a later decision."""
        return about_of(episode).get(key) == value or (episode.id, key, value) in self._lines

    def note(self, added: Mapping[str, About], given: Collection[tuple[str, str, str]]) -> None:
        """`given` has an episode's id, a label's key and its value."""
        every = {each: about_of(episode) for each, episode in self.stored.items()} | {**added}
        lines = [*((each, "was", _digest(a), *_span(a)) for each, a in every.items() if a), *given]
        if new := [line for line in lines if line not in self._lines]:
            with self._path.open("a") as log:
                log.write("".join(f"\n{json.dumps(line)}" for line in new))


def about_of(episode: Episode) -> About:
    return episode.origin.imported or {}


def span_of(episode: Episode) -> Span:
    return _span(about_of(episode))


def overlap(first: Span, second: Span) -> bool:
    return first[0] <= second[1] + 1e-3 and second[0] <= first[1] + 1e-3


def _span(about: About) -> Span:
    return [float(end) for end in about["span_s"].split()]


def _digest(about: About) -> str:
    return about.get("numbers", about["content"])


def _identities(about: About, stored: bool) -> list[object]:
    """A recording is known anywhere by its content, and in its own place by a part of that."""
    parts = ["numbers", "start"]
    if not stored or "numbers" not in about:  # Images alone say little if the numbers differ.
        parts.append("images")
    place = about["source"], about["name"]
    return [about["content"], *((*place, about[part]) for part in parts if part in about)]


def _renumbered(about: About) -> object:
    """When LeRobot deletes an episode, it renumbers the later ones and encodes them again."""
    return about["source"], about.get("numbers")
