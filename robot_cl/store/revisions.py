"""Values that several copies of a workspace may change. Changes are ordered without a clock."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self


@dataclass(frozen=True)
class Revision:
    """A value with the ids of its changes. A newer revision has seen all ids of an older one."""

    value: Any
    seen: frozenset[str] = frozenset()
    """The id of its own change, and of every change that was known when it was made."""
    rivals: frozenset[str] = frozenset()
    """Changes from elsewhere that were found to conflict with it."""

    @classmethod
    def from_json(cls, value: Any, ids: Mapping[str, Any]) -> Self:
        return cls(value, frozenset(ids["seen"]), frozenset(ids.get("rivals", ())))

    def ids_json(self) -> dict[str, list[str]]:
        """Returns the ids in sorted order, so that equal revisions make equal files."""
        rivals = {"rivals": sorted(self.rivals)} if self.rivals else {}
        return {"seen": sorted(self.seen), **rivals}

    def changed(self, value: Any, settles: bool = True) -> "Revision":
        """Returns the next revision. One that `settles` is newer than the rivals as well."""
        seen = self.seen | {secrets.token_hex(6)}
        if settles:
            return Revision(value, seen | self.rivals)
        return Revision(value, seen, self.rivals)

    def merged(self, other: "Revision") -> "Revision | None":
        """Returns the newer one, or None if they differ and neither knew of the other."""
        if self.seen > other.seen:
            return self
        if other.seen > self.seen or other.value == self.value:
            return self.joined(other, other.value)
        return None

    def joined(self, other: "Revision", value: Any) -> "Revision":
        """Returns a revision with this value that follows both."""
        seen = self.seen | other.seen
        return Revision(value, seen, self.rivals - seen)

    def rivalled_by(self, other: "Revision") -> "Revision":
        return replace(self, rivals=self.rivals | (other.seen - self.seen))
