"""The record of which versions were promoted, in a form that copies of a workspace can compare."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from robot_cl.store.files import DamagedError, parse_record, record_bytes
from robot_cl.store.revisions import Revision

Identify = Callable[[str], str | None]
"""Gives the `identity` of the version with this name, if it can be read."""


def identity(created: str, sha256: str) -> str:
    """Returns an id for a version that does not depend on its name, which may be taken."""
    return _digest([created, sha256])


@dataclass(frozen=True)
class Promotions:
    history: list[str]
    """The local names of the promoted versions that were not rolled back or lost."""
    decided: Revision
    """Their identities, also of lost ones, so that a loss never looks like a rollback."""
    untracked: bool = False
    """Whether an earlier release wrote the record, with only names and no ids of decisions."""
    pulled: bool = False
    """Whether such a record is a copy that `pull` made, with no decision of its own."""

    @classmethod
    def parse(cls, data: bytes | None, path: Path | str, identify: Identify) -> "Promotions":
        if data is None:
            return cls([], Revision([]))
        record = parse_record(data, path)
        try:
            history = list(record["history"])
            if "promoted" in record:
                return cls(history, Revision.from_json(list(record["promoted"]), record))
        except (KeyError, TypeError) as error:
            raise DamagedError(f"{path} does not list promoted versions.") from error
        promoted = _identities(history, identify)
        seen = frozenset([_digest(promoted)] if promoted else [])
        return cls(history, Revision(promoted, seen), True, record.get("pushed") is False)

    @property
    def current(self) -> str | None:
        return next(reversed(self.history), None)

    def changed(self, history: list[str], identify: Identify, settles: bool) -> "Promotions":
        return Promotions(history, self.decided.changed(_identities(history, identify), settles))

    def to_bytes(self) -> bytes:
        fields: dict[str, object] = {"history": self.history}
        if not self.untracked:
            fields |= {"promoted": self.decided.value, **self.decided.ids_json()}
        elif self.pulled:
            fields["pushed"] = False
        return record_bytes(fields)


def _identities(history: list[str], identify: Identify) -> list[str]:
    return [found for name in history if (found := identify(name))]


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:16]
