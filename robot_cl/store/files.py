"""Atomic writes that survive a crash, and JSON records and logs with checksums."""

import contextlib
import fcntl
import json
import os
import uuid
from collections.abc import Buffer, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import google_crc32c

from robot_cl.core import InputError

FORMAT_VERSION = 1
"""The format version of every file in a workspace that has no version of its own."""
PART = ".part"
"""Ends the name of a file that is still being written. Its writer holds a lock on it."""

_SYNCED_TOGETHER = 16
_BLOCK_BYTES = 4 << 20


class DamagedError(InputError):
    """Something stored is unreadable, or fails its checksum."""


class NewerFormatError(InputError):
    """Something stored says that a later release wrote it, so it must be left as it is."""


def checksum(data: Buffer, so_far: int = 0) -> int:
    """Returns the CRC-32C of `data`, continuing from that of what came before it."""
    return int(google_crc32c.extend(so_far, bytes(data)))


def file_checksum(path: Path, start: int, end: int, so_far: int = 0) -> int | None:
    """Returns the checksum of a range of bytes, or None if the file ends before it does."""
    with path.open("rb") as file:
        file.seek(start)
        while start < end:
            if not (block := file.read(min(_BLOCK_BYTES, end - start))):
                return None
            so_far, start = checksum(block, so_far), start + len(block)
    return so_far


def append(path: Path, data: Buffer) -> None:
    with path.open("ab") as file:
        file.write(data)


def write_synced(path: Path, data: bytes) -> None:
    path.write_bytes(data)
    sync(path)


def sync(path: Path) -> None:
    """Makes a file's contents, or a folder's list of names, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> None:
    """Creates a folder and any missing parents, so that they survive a power cut."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync(folder.parent)


def names_in(folder: Path, only_folders: bool = False) -> list[str]:
    """Lists a folder, which may not exist, without its hidden entries."""
    try:
        with os.scandir(folder) as entries:
            names = (entry.name for entry in entries if not only_folders or entry.is_dir())
            return sorted(name for name in names if not name.startswith("."))
    except (FileNotFoundError, NotADirectoryError):
        return []


def folders_in(folder: Path) -> list[str]:
    return names_in(folder, only_folders=True)


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def sync_tree(folder: Path) -> None:
    """Syncs several files at once, which lets them share the waits for the disk."""
    paths = [parent / name for parent, _, files in folder.walk() for name in (*files, "")]
    with ThreadPoolExecutor(_SYNCED_TOGETHER) as pool:
        list(pool.map(sync, paths))


def publish(draft: Path, final: Path) -> None:
    """Gives a finished and synced file or folder its real name, in one step."""
    make_folder(final.parent)
    draft.replace(final)
    sync(final.parent)


def write_atomically(path: Path, data: bytes) -> None:
    make_folder(path.parent)
    draft = path.with_name(f".{uuid.uuid4().hex}{PART}")
    try:
        while True:
            with draft.open("wb") as held:
                with contextlib.suppress(OSError):  # Outside a workspace there may be no locks.
                    fcntl.flock(held, fcntl.LOCK_EX)
                if draft.exists():  # Or else it was swept away before it was locked.
                    write_synced(draft, data)
                    return publish(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def read_if_there(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def stamped(fields: Mapping[str, Any], version: int = FORMAT_VERSION) -> dict[str, Any]:
    """Adds the format version and a checksum."""
    plain = json.loads(json.dumps(fields))
    return {"format_version": version, **plain, "checksum": _checksum_of(plain)}


def unstamped(data: Any, path: Path | str, newest: int = FORMAT_VERSION) -> dict[str, Any]:
    """Returns the fields that `stamped` was given, and refuses a later release's format."""
    version = data.get("format_version") if isinstance(data, dict) else None
    if not isinstance(version, int) or version < 1:
        raise DamagedError(f"{path} has no format version, so robot-cl did not write it.")
    if version > newest:
        raise NewerFormatError(
            f"{path} has format version {version}, and this robot-cl reads up to {newest}. Upgrade "
            f"robot-cl. If no newer one wrote it, that number is damaged: set it to {newest}."
        )
    fields = {key: data[key] for key in data if key not in ("format_version", "checksum")}
    if data.get("checksum") != _checksum_of(fields):
        raise DamagedError(f"{path} fails its checksum.")
    return fields


def parse_json(data: bytes | None, path: Path | str) -> Any:
    if data is None:
        raise DamagedError(f"{path} is missing.")
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DamagedError(f"{path} is damaged ({error}).") from error


def read_json(path: Path) -> Any:
    return parse_json(read_if_there(path), path)


def record_bytes(fields: Mapping[str, Any], version: int = FORMAT_VERSION) -> bytes:
    return json.dumps(stamped(fields, version), indent=1).encode()


def write_record(path: Path, fields: Mapping[str, Any]) -> None:
    write_atomically(path, record_bytes(fields))


def parse_record(
    data: bytes | None, path: Path | str, newest: int = FORMAT_VERSION
) -> dict[str, Any]:
    return unstamped(parse_json(data, path), path, newest)


def read_record(path: Path) -> dict[str, Any]:
    return parse_record(read_if_there(path), path)


def log_line(entry: Any) -> bytes:
    """Returns a line for an append-only log. It opens with a newline, to end any torn one."""
    text = json.dumps(entry, separators=(",", ":")).encode()
    return b"\n%08x %s" % (checksum(text), text)


def read_log(path: Path) -> Iterator[Any]:
    """Yields a log's entries, and None for each line that is torn or damaged."""
    with path.open("rb") as file:
        for line in file:
            if line := line.rstrip(b"\n"):
                whole = line[:8] == b"%08x" % checksum(text := line[9:])
                yield json.loads(text.decode()) if whole and text else None


def _checksum_of(fields: Mapping[str, Any]) -> int:
    return checksum(json.dumps(fields, sort_keys=True, separators=(",", ":")).encode())
