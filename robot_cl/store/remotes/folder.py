"""A folder as a remote. It is a workspace like any other, and may be in use."""

import hashlib
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from robot_cl.core import InputError
from robot_cl.store.episode_store import EpisodeStore
from robot_cl.store.files import (
    DamagedError,
    folders_in,
    names_in,
    publish,
    read_if_there,
    sync_tree,
    write_atomically,
)
from robot_cl.store.locks import Change, locked, update_file


class Folder:
    def __init__(self, path: Path) -> None:
        self.store = EpisodeStore(path)
        self.path = self.store.workspace
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Give a folder.")

    def __str__(self) -> str:
        return str(self.path)

    def units(self, kind: str) -> set[str]:
        return set(folders_in(self.path / kind))

    def fetch(self, unit: str, files: Sequence[str], scratch: Path) -> Path:
        return self.path / unit

    def put(self, unit: str, folder: Path, files: Sequence[str]) -> None:
        name = Path(unit).name
        with self.store.staging() as staging:
            for file in files:
                if not (folder / file).is_file():
                    raise DamagedError(f"{folder / file} is missing.")
                (staging / name / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(folder / file, staging / name / file)
            sync_tree(staging / name)
            self.store.add(staging / name)

    def put_if_free(self, unit: str, files: Mapping[str, bytes]) -> bool:
        final = self.path / unit
        with self.store.staging() as draft:
            for file, data in files.items():
                (draft / file).write_bytes(data)
            sync_tree(draft)
            with locked(final.with_name(".lock")):  # Which `learn` holds to choose a name.
                if not final.exists():
                    publish(draft, final)
        first = next(iter(files))
        return self.read(f"{unit}/{first}") == files[first]

    def withdraw(self, unit: str) -> None:
        self.store.set_aside(self.path / unit)

    def digests(self, kind: str) -> dict[str, str]:
        paths = (self.path / kind / name for name in names_in(self.path / kind))
        return {
            path.name: hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest()
            for path in paths
            if path.is_file()
        }

    def read(self, key: str) -> bytes | None:
        return read_if_there(self.path / key)

    def write(self, key: str, data: bytes) -> None:
        write_atomically(self.path / key, data)

    def update(self, key: str, change: Change) -> bool:
        return update_file(self.path / key, change)
