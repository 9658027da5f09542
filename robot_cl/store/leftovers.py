"""Folders for work in progress, and the removal of what killed processes leave behind."""

import contextlib
import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from robot_cl.core import InputError
from robot_cl.store.files import PART, make_folder
from robot_cl.store.locks import if_abandoned, locked

STAGING = "staging"

_UNNAMED = re.compile(r"\.?[0-9a-f]{32}")
_UNFINISHED = re.compile(rf"\.([0-9a-f]{{32}}\{PART}|[^~].*\.(json|yaml)\.lock)")
_WRITTEN_IN = ("", "labels/", "practice/", "tasks/", "training/", "versions/", "versions/*/")


@contextlib.contextmanager
def scratch(parent: Path, name: str | None = None) -> Iterator[Path]:
    """Gives a folder that is deleted afterwards. One that is named survives Ctrl-C."""
    folder = parent / (name or f".{uuid.uuid4().hex}")
    with locked(_lock_of(folder)):
        resumable = False
        try:
            make_folder(folder)
            yield folder
        except KeyboardInterrupt:
            resumable = name is not None
            raise
        finally:
            if not resumable:
                _remove(folder)


def sweep(workspace: Path, named_too: bool = False) -> None:
    """Deletes the scratch folders and unfinished files of processes that have died.

    Args:
        named_too: Also delete those that a repeated command would go on from.
    """
    for parent in (workspace / STAGING, workspace / "versions"):
        for name in {path.name.removesuffix(".lock") for path in parent.glob("*")}:
            if _UNNAMED.fullmatch(name) or (named_too and parent.name == STAGING):
                _sweep_folder(parent / name)
    for within in _WRITTEN_IN:
        for path in workspace.glob(f"{within}.*.*"):
            if _UNFINISHED.fullmatch(path.name):
                _sweep_file(path)


def _sweep_folder(folder: Path) -> None:
    with contextlib.suppress(InputError, OSError), locked(_lock_of(folder), "It is in use."):
        _remove(folder)


def _sweep_file(path: Path) -> None:
    with contextlib.suppress(OSError), if_abandoned(path) as abandoned:
        if abandoned:
            path.unlink()


def _lock_of(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.lock")


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    _lock_of(folder).unlink()
