"""File locks. A lock ends with its process, so a held lock shows that its process is alive."""

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from robot_cl.core import InputError
from robot_cl.store.files import make_folder, read_if_there, write_atomically

Change = Callable[[bytes | None], bytes | None]
"""Is given a file's contents, if it exists, and returns new ones, or None to leave it."""


@contextlib.contextmanager
def locked(path: Path, refusal: str | None = None) -> Iterator[None]:
    """Takes the lock on `path`, creating it if need be. The holder may delete the file.

    If another holds it, this waits, or raises an `InputError` with any `refusal`.
    """
    make_folder(path.parent)
    while True:
        with path.open("ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | (fcntl.LOCK_NB if refusal else 0))
            except BlockingIOError:
                raise InputError(str(refusal)) from None
            if _still_there(path, file.fileno()):
                try:
                    yield
                finally:
                    fcntl.flock(file, fcntl.LOCK_UN)  # A forked child shares the descriptor.
                return


def update_file(path: Path, change: Change) -> bool:
    """Changes a file while no other process does, and returns whether it wrote."""
    with locked(lock := path.with_name(f".{path.name}.lock")):
        try:
            if (data := change(read_if_there(path))) is not None:
                write_atomically(path, data)
            return data is not None
        finally:
            lock.unlink()


@contextlib.contextmanager
def if_abandoned(path: Path) -> Iterator[bool]:
    """Takes the lock on `path` if that exists and nothing holds it, and says whether it did."""
    with contextlib.ExitStack() as stack:
        try:
            # NFS grants an exclusive lock only on a file that is open for writing.
            file = stack.enter_context(path.open("r+b" if os.access(path, os.W_OK) else "rb"))
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            taken = _still_there(path, file.fileno())
        except (FileNotFoundError, BlockingIOError):
            taken = False
        yield taken


def _still_there(path: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except FileNotFoundError:
        return False
