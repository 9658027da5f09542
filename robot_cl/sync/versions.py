"""Copies versions, and what the gate said of them."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from robot_cl.store.files import DamagedError, record_bytes
from robot_cl.store.remotes.folder import Folder
from robot_cl.sync.transfer import Transfer
from robot_cl.sync.version_index import Record, VersionIndex, identity_of
from robot_cl.workspace import gate_records
from robot_cl.workspace.versions import GATE, RECORD, VersionStore, oldest_first


def copy(transfer: Transfer, source: VersionIndex, target: VersionIndex) -> None:
    """Copies the versions that `target` lacks, and adds them to it."""
    for name, error in source.unreadable.items():
        with transfer.leaving_out_damage(name):
            raise error
    for name, error in target.unreadable.items():
        transfer.warn(f"Version {name} is unreadable in {transfer.target}: {error}")
    names: dict[str, str] = {}  # What the target calls each, or will once it has a sound copy.
    for name in oldest_first({n: (r["created"], r["parent"]) for n, r in source.records.items()}):
        record = source.records[name]
        if (known := identity_of(record)) not in target.names:
            record = record | {"parent": names.get(record["parent"])}
            with transfer.leaving_out_damage(name):
                _put(transfer, target, name, record, source.weights(name, record))
        names[name] = target.names.get(known) or next(_free_names(target, name, record), name)
    if isinstance(transfer.target, Folder) and transfer.done.versions:
        VersionStore(transfer.target.path).share_frozen()
    shared = [f"{name}/{GATE}" for name in names if source.identify(name) in target.names]
    transfer.each("Comparing", "versions", shared, lambda file: _copy_gate(transfer, file, names))
    transfer.done.files.sort()


def verify_target(transfer: Transfer) -> None:
    """Reads back the target's copies, and withdraws each damaged one that can be replaced."""
    source, target = VersionIndex(transfer.source), VersionIndex(transfer.target)
    for name, record in source.records.items():
        if there := target.names.get(identity_of(record)):
            try:
                target.weights(there, record)
            except DamagedError as error:
                with transfer.leaving_out_damage(name):
                    source.weights(name, record)
                    transfer.withdraw(f"versions/{there}", str(error))
        elif isinstance(target.unreadable.get(name), DamagedError):
            with contextlib.suppress(DamagedError):  # Other weights may mean another version.
                if target.weights(name, record) == source.weights(name, record):
                    transfer.withdraw(f"versions/{name}", f"{RECORD} is unreadable.")


def _put(
    transfer: Transfer, target: VersionIndex, name: str, record: Record, weights: dict[str, bytes]
) -> None:
    files = {RECORD: record_bytes(record), **weights}
    for new_name in _free_names(target, name, record):
        if transfer.target.put_if_free(f"versions/{new_name}", files):
            break
    else:
        raise DamagedError(f"Every name for it is taken in {transfer.target}.")
    target.add(new_name, record)
    transfer.done.versions.append(new_name)
    transfer.done.bytes += sum(map(len, files.values()))
    if new_name != name:
        transfer.warn(f"{transfer.target} has another {name}, so this one is {new_name} there.")


def _free_names(target: VersionIndex, name: str, record: Record) -> Iterator[str]:
    names = name, f"{name[:90]}-{record['sha256'][:6]}", f"{name[:80]}-{identity_of(record)}"
    return (each for each in names if not target.has(each))


def _copy_gate(transfer: Transfer, file: str, names: dict[str, str]) -> int:
    name = file.partition("/")[0]
    theirs = gate_records.parse(transfer.source.read(f"versions/{file}"), file)
    if theirs.value is None:
        return 0
    theirs = dataclasses.replace(theirs, value=_with_names(theirs.value, names))
    key, agreed = f"versions/{names[name]}/{GATE}", True

    def change(data: bytes | None) -> bytes | None:
        nonlocal agreed
        ours = gate_records.parse(data, f"{key} in {transfer.target}")
        both = ours if ours.seen == theirs.seen else ours.merged(theirs)
        agreed = both is not None
        if both is None:
            both = ours.rivalled_by(theirs) if transfer.pulling else ours
        return None if both == ours else gate_records.to_bytes(both)

    wrote = transfer.update(key, change)
    if not agreed:  # Each record is true of the robot that it was made on.
        transfer.warn(f"The gate judged {name} on both sides, and each keeps its own record.")
    elif wrote:
        transfer.done.files.append(key)
    return 0


def _with_names(record: Any, names: Mapping[str, str]) -> Any:
    """Gives the versions that a gate's record mentions the names that the target has for them."""
    if isinstance(record, list):
        return [_with_names(each, names) for each in record]
    if not isinstance(record, dict):
        return record
    renamed = {key: _with_names(value, names) for key, value in record.items()}
    for key in record.keys() & {"compared_with", "best_version"}:
        renamed[key] = names.get(record[key], record[key])
    return renamed
