"""The `versions`, `promote` and `rollback` verbs."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

from robot_cl.core import InputError
from robot_cl.core.text import table
from robot_cl.gate.baselines import accept_losses
from robot_cl.store.files import DamagedError
from robot_cl.workspace.records import GateRecord
from robot_cl.workspace.versions import CRITIC, Version, VersionStore
from robot_cl.workspace.workspace import DEFAULT, Workspace

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class VersionRow:
    name: str
    parent: str | None
    created: str
    tasks: list[str]
    policy: str
    method: str
    gate: GateRecord | None
    path: Path
    withdrawn: list[str] = field(default_factory=list)
    """The episodes that it or an ancestor learned from, and that have since been labelled as
    failed, retired, or outdated by a new goal."""


@dataclass(frozen=True)
class VersionList:
    current: str | None
    versions: list[VersionRow]
    critics: list[VersionRow] = field(default_factory=list)

    def __str__(self) -> str:
        if not self.versions and not self.critics:
            return "No versions. Make one with `robot-cl learn task=NAME`."
        rows = [
            (
                f"{row.name} (current)" if row.name == self.current else row.name,
                row.parent,
                row.method,
                row.gate and row.gate.get("verdict"),
                ", ".join(row.tasks),
                _note(row),
            )
            for row in self.versions
        ]
        rows += [(c.name, None, CRITIC, None, ", ".join(c.tasks), _note(c)) for c in self.critics]
        return table(("version", "parent", "method", "gate", "tasks", "notes"), rows)


def versions(*, workspace: str | Path = DEFAULT) -> VersionList:
    """Lists the versions, oldest first, with the gate's verdict on each."""
    opened = Workspace(workspace)
    store = opened.versions
    stored, withdrawn = store.versions(None), {}
    try:
        stored, withdrawn = [opened.renamed(each) for each in stored], opened.withdrawn()
    except (InputError, OSError) as error:  # A rollback must not depend on the episodes.
        _log.warning("The episodes could not be read, so these lack their notes. %s", error)
    listing = VersionList(store.current(), [])
    for version in stored:
        rows = listing.critics if version.role == CRITIC else listing.versions
        rows.append(_row(store, version, withdrawn.get(version.name, [])))
    return listing


def promote(
    version: str, *, expected: str | None = None, workspace: str | Path = DEFAULT
) -> VersionList:
    """Makes a version current, whatever the gate's verdict was.

    If the gate refused this version on a task, you accept its lower success rate there. The gate
    then no longer compares new versions with older ones on that task.

    Args:
        version: The name of the version.
        expected: The command is refused unless this version is current. Use this to avoid
            overriding a change that someone else has just made.
    """
    store = Workspace(workspace).versions
    name = store.get(version).name
    store.promote(name, expected)
    accept_losses(store, name)
    return versions(workspace=workspace)


def rollback(
    version: str | None = None, *, expected: str | None = None, workspace: str | Path = DEFAULT
) -> VersionList:
    """Returns to the version that was current before the last promotion. Nothing is deleted.

    Args:
        version: Goes further back, to this version.
        expected: The command is refused unless this version is current. Use this to avoid
            overriding a change that someone else has just made.
    """
    Workspace(workspace).versions.rollback(version, expected)
    return versions(workspace=workspace)


def _note(row: VersionRow) -> str:
    count = len(row.withdrawn)
    return f"learned from {count} episodes since withdrawn" if count else ""


def _row(store: VersionStore, version: Version, withdrawn: list[str]) -> VersionRow:
    try:
        gate = store.gate_record(version.name)
    except DamagedError as error:
        _log.warning("%s", error)
        gate = None
    return VersionRow(
        name=version.name,
        parent=version.parent,
        created=version.created,
        tasks=list(version.tasks),
        policy=version.policy,
        method=version.method,
        gate=gate,
        path=store.path / version.name,
        withdrawn=withdrawn,
    )
