"""Writes that a crash leaves either done or not begun, and reads that check the format version."""

import json
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from robot_cl.core import InputError

FORMAT_VERSION = 1
"""Of everything in a workspace."""


class DamagedError(InputError):
    """Something stored is unreadable, or fails its checksum."""


def write_synced(path: Path, data: bytes) -> None:
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def sync_folder(folder: Path) -> None:
    """Makes a folder's list of names survive a power cut."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def publish(draft: Path, final: Path) -> None:
    """Gives a finished file or folder its real name, in one step."""
    draft.replace(final)
    sync_folder(final.parent)


def write_atomically(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        write_synced(draft, data)
        publish(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def stamped(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, **fields}


def unstamped(data: Any, path: Path) -> dict[str, Any]:
    """Returns the fields that `stamped` was given, refusing a format from the future."""
    version = data.get("format_version") if isinstance(data, dict) else None
    if not isinstance(version, int):
        raise DamagedError(f"{path} has no format version, so robot-cl did not write it.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this robot-cl reads up to "
            f"{FORMAT_VERSION}. Upgrade robot-cl."
        )
    return {key: value for key, value in data.items() if key != "format_version"}


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError, RecursionError) as error:
        cause = "missing" if isinstance(error, OSError) else f"damaged ({error})"
        raise DamagedError(f"{path} is {cause}. Restore it from a backup.") from error


def write_record(path: Path, fields: Mapping[str, Any]) -> None:
    write_atomically(path, json.dumps(stamped(fields), indent=1).encode())


def read_record(path: Path) -> dict[str, Any]:
    return unstamped(read_json(path), path)
