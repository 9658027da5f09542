"""The workspace's cache folder: files that can be made again, within one budget."""

import contextlib
import shutil
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

from robot_cl.core.settings import between, checked
from robot_cl.store.files import checksum, file_checksum, names_in, sync
from robot_cl.store.locks import locked

FOLDER = "cache"
CHECKSUM_BYTES = 4
_FREE_BYTES = 2 * 10**9
"""This much of the disk stays free whatever the budget, as recordings matter more than speed."""


@checked()
class CacheFolder:
    """Keeps files named EPISODE.KEY or EPISODE.KEY-PART, each ending in its CRC-32C.

    To make room, the oldest files are deleted, unless they are of one of `episodes` and `keys`.
    """

    def __init__(self, workspace: Path, cache_gb: Annotated[float, between(0, 10**6)]) -> None:
        self.budget = int(cache_gb * 1e9)
        self.episodes: set[str] = set()
        self.keys: set[str] = set()
        self._folder = workspace / FOLDER
        self._spare: list[Path] | None = None

    @property
    def surveyed(self) -> bool:
        return self._spare is not None

    def path(self, episode_id: str, key: str) -> Path:
        return self._folder / f"{episode_id}.{key}"

    def parts(self) -> dict[Path, list[Path]]:
        """Returns the files named EPISODE.KEY-PART, by their `path` without the part."""
        found: dict[Path, list[Path]] = {}
        for name in names_in(self._folder):
            episode_id, _, suffix = name.rpartition(".")
            if "-" in suffix:
                whole = self.path(episode_id, suffix.partition("-")[0])
                found.setdefault(whole, []).append(self._folder / name)
        return found

    def room(self) -> int:
        """Returns how many bytes the folder could hold, with everything else in it deleted."""
        self._folder.mkdir(exist_ok=True)
        return self._room(self._survey()[0])

    def write(self, path: Path, pieces: Iterable[bytes]) -> None:
        """Stores a file for which room has been reserved."""
        draft, crc = path.with_name(f"{uuid.uuid4().hex}.tmp"), 0
        try:
            with draft.open("wb") as file:
                for piece in pieces:
                    file.write(piece)
                    crc = checksum(piece, crc)
                file.write(crc.to_bytes(CHECKSUM_BYTES, "little"))
            sync(draft)  # Or a power cut could leave a file of the right size, full of zeros.
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def reserve(self, size: int) -> bool:
        """Counts `size` more bytes against the budget, if room can be made for them."""
        ledger = self._folder / ".used"
        with locked(ledger):
            text = ledger.read_bytes()
            if self._spare is None or not text.isdigit():
                used, self._spare = self._survey()
            else:
                used = int(text)
            room = self._room(used)
            while used + size > room >= size and self._spare:
                with contextlib.suppress(FileNotFoundError):
                    freed = (path := self._spare.pop()).stat().st_size
                    path.unlink()
                    used -= freed
            fits = used + size <= room
            with ledger.open("r+b") as file:
                file.write(b"%020d" % max(used + size if fits else used, 0))
            return fits

    def _room(self, used: int) -> int:
        return min(self.budget, max(used + shutil.disk_usage(self._folder).free - _FREE_BYTES, 0))

    def _survey(self) -> tuple[int, list[Path]]:
        """Returns the bytes in use, and the files that may be deleted, the first to go last."""
        used, spare = 0, []
        for name in names_in(self._folder):
            with contextlib.suppress(FileNotFoundError):
                found = (path := self._folder / name).stat()
                episode_id, _, key = name.rpartition(".")
                mine = episode_id in self.episodes and key in self.keys
                if mine:
                    used += found.st_size
                if not mine or used > self.budget:  # The budget may have been lowered.
                    spare.append((mine, found.st_mtime, found.st_size, path))
        used += sum(size for mine, _, size, _ in spare if not mine)
        return used, [path for *_, path in sorted(spare, reverse=True)]


def cached_files(workspace: Path) -> Iterator[tuple[str, Path]]:
    """Yields the episode id and the path of each finished file."""
    for name in names_in(workspace / FOLDER):
        if not name.endswith(".tmp"):
            yield name.rpartition(".")[0], workspace / FOLDER / name


def is_intact(path: Path) -> bool:
    with path.open("rb") as file:
        size = file.seek(max(path.stat().st_size - CHECKSUM_BYTES, 0))
        return file_checksum(path, 0, size) == int.from_bytes(file.read(), "little")
