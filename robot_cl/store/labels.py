"""Changes to episodes' labels. Each has its time, so that two copies of a store can merge them."""

import dataclasses
import datetime
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from robot_cl.store.episode import Labels
from robot_cl.store.files import DamagedError, names_in, read_record, write_record
from robot_cl.store.locks import locked

Changes = dict[str, dict[str, Any]]
"""By label: its `value`, and the `time` at which it was set."""

PRECAUTION = {"value": True, "time": "1970-01-01T00:00:00.000000+00:00"}
"""Retires an episode whose labels were lost, until any other copy of them is met."""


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
        return checked(read_record(path), path) if path.exists() else {}

    def apply(self, episode_id: str, labels: Labels) -> Labels:
        changes = self.changes(episode_id)
        return dataclasses.replace(labels, **{key: c["value"] for key, c in changes.items()})

    def set(self, episode_id: str, values: Mapping[str, Any]) -> None:
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="microseconds")
        with locked(self.path / ".lock"):
            changes = self.changes(episode_id)
            for key, value in values.items():
                # Later than what it replaces, even if that came from a clock that ran ahead.
                before = changes.get(key, {}).get("time", "")
                changes[key] = {"value": value, "time": now if now > before else _after(before)}
            write_record(self.file(episode_id), changes)

    def merge(self, episode_id: str, others: Changes) -> bool:
        """Takes each of `others` that is newer, and returns whether any was."""
        with locked(self.path / ".lock"):
            mine = self.changes(episode_id)
            if (both := merged(mine, others)) != mine:
                write_record(self.file(episode_id), both)
            return both != mine


def merged(first: Changes, second: Changes) -> Changes:
    if first and second and [*first.values(), *second.values()].count(PRECAUTION) == 1:
        first, second = ({k: c for k, c in x.items() if c != PRECAUTION} for x in (first, second))
    return first | {
        key: change
        for key, change in second.items()
        if key not in first or change["time"] > first[key]["time"]
    }


def checked(record: Mapping[str, Any], path: Path | str) -> Changes:
    known = {field.name for field in dataclasses.fields(Labels)}
    for key, change in record.items():
        if key not in known or not isinstance(change, dict) or change.keys() != {"value", "time"}:
            raise DamagedError(f"{path} does not hold labels.")
    return dict(record)


def _after(time: str) -> str:
    later = datetime.datetime.fromisoformat(time) + datetime.timedelta(microseconds=1)
    return later.isoformat(timespec="microseconds")
