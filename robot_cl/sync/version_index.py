"""The versions that a remote holds, by name and by identity."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from robot_cl.store.files import DamagedError, NewerFormatError, parse_record
from robot_cl.store.remotes import Remote
from robot_cl.sync.transfer import THREADS, safe_name
from robot_cl.workspace.promotions import identity
from robot_cl.workspace.versions import RECORD, WEIGHTS, frozen_file

Record = dict[str, Any]


class VersionIndex:
    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self.records: dict[str, Record] = {}
        self.unreadable: dict[str, DamagedError | NewerFormatError] = {}
        self.names: dict[str, str] = {}
        """The name of each version, by its identity."""
        names = sorted(remote.units("versions"))
        with ThreadPoolExecutor(THREADS) as pool:
            for name, found in zip(names, pool.map(self._read, names), strict=True):
                if isinstance(found, dict):
                    self.add(name, found)
                else:
                    self.unreadable[name] = found

    def add(self, name: str, record: Record) -> None:
        self.records[name] = record
        self.names.setdefault(identity_of(record), name)

    def has(self, name: str) -> bool:
        return name in self.records or name in self.unreadable

    def identify(self, name: str) -> str | None:
        return identity_of(self.records[name]) if name in self.records else None

    def weights(self, name: str, record: Record) -> dict[str, bytes]:
        """Returns a version's files of weights, verified against `record`."""
        frozen = {frozen_file(digest): digest for digest in record.get("frozen", ())}
        digests = {WEIGHTS: record["sha256"], **frozen}
        files = {file: self._remote.read(f"versions/{name}/{file}") or b"" for file in digests}
        for file, data in files.items():
            if hashlib.sha256(data).hexdigest() != digests[file]:
                raise DamagedError(f"{file} fails its checksum.")
        return files

    def _read(self, name: str) -> Record | DamagedError | NewerFormatError:
        try:
            key = f"versions/{safe_name('version', name)}/{RECORD}"
            record = parse_record(self._remote.read(key), key)
        except (DamagedError, NewerFormatError) as error:
            return error
        whole = {"created", "sha256", "parent"} <= record.keys()
        return record if whole else DamagedError(f"{key} does not describe a version.")


def identity_of(record: Record) -> str:
    return identity(record["created"], record["sha256"])
