"""Reads and writes a version's `GateRecord`. It can change, so it is stored as a `Revision`."""

from pathlib import Path

from robot_cl.store.files import DamagedError, checksum, parse_record, record_bytes
from robot_cl.store.revisions import Revision

_IDS = "revision"


def parse(data: bytes | None, path: Path | str) -> Revision:
    if data is None:
        return Revision(None)
    record = parse_record(data, path)
    try:  # A record of an earlier release has no ids, so its checksum serves as one.
        return Revision.from_json(record, record.pop(_IDS, {"seen": [f"{checksum(data):08x}"]}))
    except (KeyError, TypeError) as error:
        raise DamagedError(f"{path} is not a record of the gate.") from error


def to_bytes(revision: Revision) -> bytes:
    return record_bytes({**revision.value, _IDS: revision.ids_json()})
