"""Merges the source's labels into the target's."""

import json
from collections.abc import Collection

from robot_cl.store import labels
from robot_cl.store.files import DamagedError, NewerFormatError
from robot_cl.sync.transfer import Transfer, safe_name


def copy(transfer: Transfer, arriving: Collection[str]) -> None:
    """Runs before the `arriving` episodes are copied, so that none arrives without its labels."""
    changed = []

    def copy_one(name: str) -> int:
        episode_id = safe_name("label file", name).removesuffix(".json")
        data = transfer.source.read(key := f"labels/{name}")
        try:
            theirs = labels.parse(data, key)
        except (DamagedError, NewerFormatError):
            if episode_id in arriving:  # They may have said that it is bad.
                _merge(transfer, episode_id, {"retired": labels.PRECAUTION})
            raise
        changed.append(_merge(transfer, episode_id, theirs, data))
        return 0

    differing = (
        transfer.source.digests("labels").items() - transfer.target.digests("labels").items()
    )
    transfer.each("Copying", "labels", [name for name, _ in differing], copy_one)
    transfer.done.labels = sum(changed)


def _merge(
    transfer: Transfer, episode_id: str, theirs: labels.Changes, their_data: bytes | None = None
) -> bool:
    """Returns whether any label has a new value."""
    key = f"labels/{episode_id}.json"
    before: labels.Changes = {}
    both: labels.Changes = {}
    conflicts: list[str] = []

    def change(data: bytes | None) -> bytes | None:
        nonlocal before, both, conflicts
        before = labels.parse(data, f"{key} in {transfer.target}")
        both, conflicts = labels.merged(before, theirs)
        if transfer.pulling:
            both |= {label: both[label].rivalled_by(theirs[label]) for label in conflicts}
        if both == before:
            return None
        # With the same bytes on both sides, the next transfer need not read them.
        return their_data if their_data and both == theirs else labels.to_bytes(both)

    transfer.update(key, change)
    for label in conflicts:
        source, target = (json.dumps(each[label].value) for each in (theirs, both))
        command = f"episodes episode={episode_id} set_{label}=VALUE"
        transfer.conflicting_values(f"The label {label} of {episode_id}", source, target, command)
    return _values(both) != _values(before)


def _values(changes: labels.Changes) -> dict[str, object]:
    return {label: change.value for label, change in changes.items()}
