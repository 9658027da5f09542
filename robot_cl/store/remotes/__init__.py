"""Where a copy of a workspace can live: in a folder, or in S3-compatible storage."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from robot_cl.core import InputError
from robot_cl.store.locks import Change
from robot_cl.store.remotes.folder import Folder


class Remote(Protocol):
    """One side of a push or pull. The user's own workspace is opened as one too.

    Keys are a workspace's paths. A unit, such as `episodes/ID`, appears whole or not at all.
    """

    def units(self, kind: str) -> set[str]:
        """Returns the names of the whole units under `kind`."""

    def fetch(self, unit: str, files: Sequence[str], scratch: Path) -> Path:
        """Returns a local folder that has these files of a unit, using `scratch` if it must."""

    def put(self, unit: str, folder: Path, files: Sequence[str]) -> None:
        """Stores a unit whose name stands for its contents, as an episode's does."""

    def put_if_free(self, unit: str, files: Mapping[str, bytes]) -> bool:
        """Stores a unit unless a different one has its name, and returns whether it is there.

        Two units are the same if the first of their `files` is.
        """

    def withdraw(self, unit: str) -> None:
        """Stops counting a damaged unit as whole, so that it can be put again."""

    def digests(self, kind: str) -> dict[str, str]:
        """Returns the small files under `kind`. Equal digests mean equal contents."""

    def read(self, key: str) -> bytes | None: ...

    def write(self, key: str, data: bytes) -> None: ...

    def update(self, key: str, change: Change) -> bool:
        """Changes a file without losing another writer's change, and returns whether it wrote.

        `change` may be called again, with what the other wrote.
        """


def open_remote(
    address: str | Path, endpoint: str | None = None, sole_writer: bool = False
) -> Remote:
    scheme, separator, rest = str(address).partition("://")
    if separator and scheme.lower() == "s3":
        from robot_cl.store.remotes.s3 import Bucket

        return Bucket(rest, endpoint, sole_writer)
    if (separator and scheme != "file") or endpoint is not None:
        raise InputError(
            "remote= is a folder or s3://BUCKET/PREFIX, and endpoint= goes only with the latter. "
            "For another server: remote=s3://BUCKET endpoint=https://HOST:PORT"
        )
    return Folder(Path(rest if separator else address))
