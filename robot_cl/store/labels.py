"""Changes to episodes' labels, kept so that two copies of a store can merge them."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from robot_cl.store.episode import Labels
from robot_cl.store.files import DamagedError, names_in, parse_record, read_if_there, record_bytes
from robot_cl.store.locks import update_file
from robot_cl.store.revisions import Revision

Changes = dict[str, Revision]
"""The latest change of each label, by the label's name."""

PRECAUTION = Revision(True)
"""Retires an episode whose labels were lost, until they are merged with another copy."""

_FORMAT = 2
"""In format 1 a change has a `time` in place of ids, and that of a precaution is the epoch."""
_EPOCH = "1970-01-01T00:00:00.000000+00:00"
_KNOWN = {field.name for field in dataclasses.fields(Labels)}


class LabelStore:
    def __init__(self, path: Path) -> None:
        self.path = path

    def ids(self) -> set[str]:
        return {
            name.removesuffix(".json") for name in names_in(self.path) if name.endswith(".json")
        }

    def file(self, episode_id: str) -> Path:
        return self.path / f"{episode_id}.json"

    def changes(self, episode_id: str) -> Changes:
        path = self.file(episode_id)
        return parse(read_if_there(path), path)

    def set(self, episode_id: str, values: Mapping[str, Any]) -> None:
        def change(data: bytes | None) -> bytes:
            changes = parse(data, path)
            for key, value in values.items():
                changes[key] = changes.get(key, Revision(None)).changed(value)
            return to_bytes(changes)

        update_file(path := self.file(episode_id), change)

    def merge(self, episode_id: str, others: Changes) -> bool:
        """Takes each of `others` that is newer, and returns whether any was."""

        def change(data: bytes | None) -> bytes | None:
            both, _ = merged(mine := parse(data, path), others)
            return None if both == mine else to_bytes(both)

        return update_file(path := self.file(episode_id), change)


def merged(ours: Changes, theirs: Changes) -> tuple[Changes, list[str]]:
    """Returns the newer of each label, and the labels in conflict, which stay as in `ours`."""
    if ours and theirs and [*ours.values(), *theirs.values()].count(PRECAUTION) == 1:
        ours, theirs = ({k: c for k, c in x.items() if c != PRECAUTION} for x in (ours, theirs))
    both, conflicts = dict(ours), []
    for key, other in theirs.items():
        mine = ours.get(key, Revision(other.value))
        if newer := mine.merged(other):
            both[key] = newer
        elif key in ("judgement", "goal"):  # No person chose it, so all sides need only agree.
            both[key] = mine.joined(other, max(mine, other, key=_rank).value)
        elif key == "former_tasks":
            both[key] = mine.joined(other, sorted({*(mine.value or ()), *(other.value or ())}))
        else:
            conflicts.append(key)
    return both, conflicts


def parse(data: bytes | None, path: Path | str) -> Changes:
    record = {} if data is None else parse_record(data, path, _FORMAT)
    try:
        if record.keys() <= _KNOWN:
            return {key: _revision(change) for key, change in record.items()}
    except (KeyError, TypeError):
        pass
    raise DamagedError(f"{path} does not hold labels.")


def to_bytes(changes: Changes) -> bytes:
    record = {key: {"value": c.value, **c.ids_json()} for key, c in sorted(changes.items())}
    return record_bytes(record, _FORMAT)


def _revision(change: dict[str, Any]) -> Revision:
    if "time" in change:  # It is the same in every copy, so it serves as an id.
        return Revision(change["value"], frozenset({change["time"]} - {_EPOCH}))
    return Revision.from_json(change["value"], change)


def _rank(change: Revision) -> tuple[int, list[str], str]:
    return len(change.seen), sorted(change.seen), json.dumps(change.value, sort_keys=True)
