"""Decoded frames on disk, at the size that training wants. Deleting them loses only time."""

import contextlib
import hashlib
import logging
import math
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from robot_cl.core import Camera, Image, check_range
from robot_cl.store.episode import Episode, Rows
from robot_cl.store.files import checksum, file_checksum, names_in, sync
from robot_cl.store.locks import locked
from robot_cl.store.video import halved

Resize = Callable[[str, Image], Image]
"""Takes a camera's name and (N, height, width, 3) images."""

FOLDER = "cache"
_FREE_BYTES = 2 * 10**9
"""Left on the disk whatever the budget, as recordings matter more than speed."""

_log = logging.getLogger(__name__)


class _Probe:
    """Knows a way of resizing by what it makes of noise, so no setting can be overlooked.

    Attributes:
        halves: Whether it begins by halving, which the decoder can do more cheaply.
    """

    def __init__(self, camera: Camera, resize: Resize) -> None:
        shape = (1, camera.height, camera.width, 3)
        noise = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        resized = resize(camera.name, noise)
        digest = hashlib.sha256(repr((camera.name, resized.shape)).encode() + resized.tobytes())
        self.key, self.shape = digest.hexdigest()[:16], resized.shape[1:]
        small = camera.height >= 2 * self.shape[0] and camera.width >= 2 * self.shape[1]
        self.halves = small and np.array_equal(resized, resize(camera.name, halved(noise[0])[None]))


class FrameCache:
    """Keeps a file for each episode, camera and way of resizing: raw frames, then their CRC-32C.

    A file is built when it is first needed. If it does not fit, its frames come from the video.

    Args:
        budget_gb: For the whole workspace. To make room, the oldest files that this cache has no
            use for are deleted. With 0, the cache is neither used nor changed.
    """

    def __init__(self, workspace: Path, resize: Resize, budget_gb: float) -> None:
        check_range("cache_gb", budget_gb, 0, 10**6)
        self._folder = workspace / FOLDER
        self._resize, self._budget = resize, int(budget_gb * 1e9)
        self._probes: dict[Camera, _Probe] = {}
        self._wanted: set[str] = set()
        self._files: dict[tuple[str, str], str | None] = {}
        """The path of each file that has been looked for, or None if it is to be streamed."""
        self._spare: list[Path] | None = None

    def shape(self, camera: Camera) -> tuple[int, ...]:
        """Returns that of a resized frame."""
        return self._probe(camera).shape

    def want(self, episodes: Iterable[Episode]) -> None:
        """Protects these episodes' files from being deleted to make room for one another."""
        self._wanted.update(episode.id for episode in episodes)

    def prepare(self, episode: Episode, camera: str) -> bool:
        """Builds the file if it is missing and fits, and returns whether it is there."""
        if (episode.id, camera) not in self._files:
            try:
                found = self._find_or_build(episode, camera) if self._budget else None
            except OSError as error:
                _log.debug("Not caching %s: %s", episode.id, error)
                found = None
            self._files[episode.id, camera] = found
        return self._files[episode.id, camera] is not None

    def read(self, episode: Episode, camera: str, rows: list[int], out: Image) -> None:
        """Fills `out` with these ascending readings of a camera."""
        if self.prepare(episode, camera):
            if _read_into(self._files[episode.id, camera] or "", rows, out):
                return
            # Another process has needed the room. Rebuilding would only start a tug of war.
            self._files[episode.id, camera] = None
        done = 0
        for piece in self._decoded(episode, camera, np.array(rows)):
            out[done : done + len(piece)] = piece
            done += len(piece)

    def _decoded(self, episode: Episode, camera: str, rows: Rows | None = None) -> Iterator[Image]:
        halve = self._probe(_camera(episode, camera)).halves
        return (self._resize(camera, piece) for piece in episode.readings(camera, rows, halve))

    def _probe(self, camera: Camera) -> _Probe:
        if camera not in self._probes:
            self._probes[camera] = _Probe(camera, self._resize)
        return self._probes[camera]

    def _find_or_build(self, episode: Episode, camera: str) -> str | None:
        probe = self._probe(_camera(episode, camera))
        path = self._folder / f"{episode.id}.{probe.key}"
        size = episode.count(camera) * math.prod(probe.shape) + 4
        if self._spare is None:
            for each in episode.spec.cameras:
                with contextlib.suppress(LookupError):  # The policy may not know this camera.
                    self._probe(each)
            with contextlib.suppress(OSError):  # A read-only cache is still of use.
                self._reserve(0)
        if path.exists() and path.stat().st_size == size:
            return str(path)
        if not self._reserve(size):
            return None
        draft, crc = path.with_name(f"{uuid.uuid4().hex}.tmp"), 0
        try:
            with draft.open("wb") as file:
                for piece in self._decoded(episode, camera):
                    file.write(data := piece.tobytes())
                    crc = checksum(data, crc)
                file.write(crc.to_bytes(4, "little"))
            sync(draft)  # Or a power cut could leave a file of the right size, full of zeros.
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        return str(path)

    def _reserve(self, size: int) -> bool:
        """Counts `size` more bytes against the budget, if room can be made for them."""
        ledger = self._folder / ".used"
        with locked(ledger):
            text = ledger.read_bytes()
            if self._spare is None or not text.isdigit():
                used, self._spare = self._survey()
            else:
                used = int(text)
            free = shutil.disk_usage(self._folder).free
            room = min(self._budget, max(used + free - _FREE_BYTES, 0))
            while used + size > room >= size and self._spare:
                with contextlib.suppress(FileNotFoundError):
                    freed = (path := self._spare.pop()).stat().st_size
                    path.unlink()
                    used -= freed
            fits = used + size <= room
            with ledger.open("r+b") as file:
                file.write(b"%020d" % max(used + size * fits, 0))
            return fits

    def _survey(self) -> tuple[int, list[Path]]:
        """Returns the bytes in use, and the files that may be deleted, the first to go last."""
        keys = {probe.key for probe in self._probes.values()}
        used, spare = 0, []
        for name in names_in(self._folder):
            with contextlib.suppress(FileNotFoundError):
                found = (path := self._folder / name).stat()
                episode_id, _, key = name.rpartition(".")
                mine = episode_id in self._wanted and key in keys
                if mine:
                    used += found.st_size
                if not mine or used > self._budget:  # The budget may have been lowered.
                    spare.append((mine, found.st_mtime, found.st_size, path))
        used += sum(size for mine, _, size, _ in spare if not mine)
        return used, [path for *_, path in sorted(spare, reverse=True)]


def _camera(episode: Episode, name: str) -> Camera:
    return episode.spec.cameras[episode.spec.camera_names.index(name)]


def _read_into(path: str, rows: list[int], out: Image) -> bool:
    """Reads without mapping the file, which would count towards this process's memory."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        size, read = out.nbytes // len(rows), 0
        for place, row in enumerate(rows):
            read += os.preadv(descriptor, [out[place].data], row * size)
        return read == out.nbytes
    finally:
        os.close(descriptor)


def cached_files(workspace: Path) -> Iterator[tuple[str, Path]]:
    """Yields each finished file, after its episode's id."""
    for name in names_in(workspace / FOLDER):
        if not name.endswith(".tmp"):
            yield name.rpartition(".")[0], workspace / FOLDER / name


def is_sound(path: Path) -> bool:
    with path.open("rb") as file:
        size = file.seek(max(path.stat().st_size - 4, 0))
        return file_checksum(path, 0, size) == int.from_bytes(file.read(), "little")
