"""A folder as a place. It is a workspace like any other, and may be in use."""

import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path

from robot_cl.core import InputError
from robot_cl.store.episode_store import EpisodeStore
from robot_cl.store.files import (
    DamagedError,
    folders_in,
    names_in,
    publish,
    sync_tree,
    write_atomically,
)


class Folder:
    def __init__(self, path: Path) -> None:
        self._store = EpisodeStore(path)
        self.path = self._store.workspace
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Give a folder.")

    def __str__(self) -> str:
        return str(self.path)

    def units(self, kind: str) -> set[str]:
        return set(folders_in(self.path / kind))

    def fetch(self, unit: str, files: Sequence[str], scratch: Path) -> Path:
        return self.path / unit

    def put(self, unit: str, folder: Path, files: Sequence[str]) -> None:
        kind, name = unit.split("/")
        with self._store.staging() as staging:
            for file in files:
                if not (folder / file).is_file():
                    raise DamagedError(f"{folder / file} is missing.")
                (staging / name / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(folder / file, staging / name / file)
            sync_tree(staging / name)
            if kind == self._store.path.name:
                self._store.add(staging / name)
            else:
                publish(staging / name, self.path / unit)

    def withdraw(self, unit: str) -> None:
        self._store.set_aside(self.path / unit)

    def digests(self, kind: str) -> dict[str, str]:
        paths = (self.path / kind / name for name in names_in(self.path / kind))
        return {
            path.name: hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest()
            for path in paths
            if path.is_file()
        }

    def read(self, key: str) -> bytes | None:
        return (self.path / key).read_bytes() if (self.path / key).is_file() else None

    def write(self, key: str, data: bytes) -> None:
        write_atomically(self.path / key, data)
