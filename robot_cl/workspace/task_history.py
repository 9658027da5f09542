"""The record of how a workspace's task files have changed, which `push` and `pull` compare."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from robot_cl.store.files import DamagedError, parse_record, record_bytes
from robot_cl.store.revisions import Revision
from robot_cl.workspace.versions import fingerprint

TASK_HISTORY = "tasks.json"


@dataclass
class TaskHistory:
    files: dict[str, Revision] = field(default_factory=dict)
    """The last noted revision of each task file, by file name. Its value is the file's digest."""
    first_goals: dict[str, str] = field(default_factory=dict)
    """For each task with simulated episodes that have no goal digest of their own: the digest of
    the goal that it had when they were first read, or "" if it had no goal."""

    @classmethod
    def parse(cls, data: bytes | None, path: Path | str) -> "TaskHistory":
        if data is None:
            return cls()
        record = parse_record(data, path)
        try:
            files = record["files"].items()
            revisions = {name: Revision.from_json(each["digest"], each) for name, each in files}
            return cls(revisions, dict(record["first_goals"]))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise DamagedError(f"{path} is not a history of task files.") from error

    def to_bytes(self) -> bytes:
        """Serialises it in sorted order, so that equal histories make equal files."""
        files = {n: {"digest": r.value, **r.ids_json()} for n, r in sorted(self.files.items())}
        return record_bytes({"files": files, "first_goals": dict(sorted(self.first_goals.items()))})

    def revision_of(self, name: str, contents: bytes) -> Revision:
        """Returns the revision of a task file, which is a new one if the file has been edited.

        The id of an edit is not random, so a reader that cannot note it still finds the same id.
        Read the history before the file, or an old file could be taken for a new edit.
        """
        noted = self.files.get(name, Revision(None))
        digest = hashlib.sha256(contents).hexdigest()[:20]
        if noted.value == digest:
            return noted
        edit = fingerprint({"after": sorted(noted.seen), "digest": digest})
        return Revision(digest, noted.seen | noted.rivals | {edit})
