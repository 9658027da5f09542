"""The file of what the gate said of a version. It can change, so it says what it followed."""

from pathlib import Path

from robot_cl.store.files import DamagedError, checksum, parse_record, record_bytes
from robot_cl.store.revisions import Revision

_IDS = "revision"


def parse(data: bytes | None, path: Path | str) -> Revision:
    if data is None:
        return Revision(None)
    record = parse_record(data, path)
    try:  # One without ids was only ever copied byte for byte.
        return Revision.from_json(record, record.pop(_IDS, {"seen": [f"{checksum(data):08x}"]}))
    except (KeyError, TypeError) as error:
        raise DamagedError(f"{path} is not a record of the gate.") from error


def to_bytes(revision: Revision) -> bytes:
    return record_bytes({**revision.value, _IDS: revision.ids_json()})
