"""What earlier imports have left in a workspace, also where their episodes have been purged."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, cast

from robot_cl.store import Episode, EpisodeStore

About = dict[str, str]
"""An `ImportedFrom` as plain text by key, which may still be incomplete."""
Span = Sequence[float]


class ImportHistory:
    """The file `imports.log`, with a line for each imported episode and each label it was given.

    Attributes:
        stored: All episodes, by id.
    """

    def __init__(self, store: EpisodeStore) -> None:
        self.stored = {episode.id: episode for episode in store.episodes()}
        self.purged = store.purged_ids()
        self._path = store.workspace / "imports.log"
        self._imports: dict[object, list[Episode]] = defaultdict(list)
        for episode in self.stored.values():
            if about := about_of(episode):
                for identity in (*_identities(about, stored=True), _renumbered(about)):
                    self._imports[identity].append(episode)
        self._lines = set[tuple[Any, ...]]()
        for line in self._path.read_bytes().splitlines() if self._path.exists() else ():
            with contextlib.suppress(ValueError, TypeError):  # A crash may have torn it.
                self._lines.add(tuple(json.loads(line)))
        self._gone: dict[str, list[Span]] = defaultdict(list)
        for episode_id, key, *values in filter(lambda line: len(line) > 2, self._lines):
            if key == "was" and episode_id in self.purged:
                self._gone[values[0]].append(values[1:])

    def imports_of(self, about: About) -> tuple[list[Episode], bool]:
        """Returns a recording's earlier imports, and whether it has since been renumbered."""
        keys = _identities(about, stored=False)
        found = [*{e.id: e for key in keys for e in self._imports.get(key, ())}.values()]
        if found or "lerobot" not in about["format"] or "numbers" not in about:
            return found, False
        return self._imports.get(_renumbered(about), []), True

    def was_purged(self, about: About, span: Span, earlier: Collection[Episode]) -> bool:
        """Whether this part of a recording was purged, other than as a replaced import."""
        in_use = [span_of(episode) for episode in earlier if not episode.labels.retired]
        return any(
            overlap(gone, span) and not any(overlap(gone, other) for other in in_use)
            for gone in self._gone.get(_digest(about), ())
        )

    def was_given(self, episode: Episode, key: str, value: str | None) -> bool:
        """Whether an import gave this label before. If so, the user has chosen any other since."""
        return about_of(episode).get(key) == value or (episode.id, key, value) in self._lines

    def note(self, added: Mapping[str, About], given: Collection[tuple[str, str, str]]) -> None:
        """Appends the imported episodes to the log, and each label `given` as (id, key, value)."""
        every = {each: about_of(episode) for each, episode in self.stored.items()} | {**added}
        lines = [*((each, "was", _digest(a), *_span(a)) for each, a in every.items() if a), *given]
        if new := [line for line in lines if line not in self._lines]:
            with self._path.open("a") as log:
                log.write("".join(f"\n{json.dumps(line)}" for line in new))


def about_of(episode: Episode) -> About:
    return cast(About, episode.origin.imported or {})


def span_of(episode: Episode) -> Span:
    return _span(about_of(episode))


def overlap(first: Span, second: Span) -> bool:
    return first[0] <= second[1] + 1e-3 and second[0] <= first[1] + 1e-3


def _span(about: About) -> Span:
    return [float(end) for end in about["span_s"].split()]


def _digest(about: About) -> str:
    return about.get("numbers", about["content"])


def _identities(about: About, stored: bool) -> list[object]:
    """Returns a recording's keys: its whole content, and each part together with its path."""
    parts = ["numbers", "start"]
    if not stored or "numbers" not in about:  # Images alone say little if the numbers differ.
        parts.append("images")
    place = about["source"], about["name"]
    return [about["content"], *((*place, about[part]) for part in parts if part in about)]


def _renumbered(about: About) -> object:
    """Returns a key that survives when LeRobot renumbers and re-encodes after a deletion."""
    return about["source"], about.get("numbers")
