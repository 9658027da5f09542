"""Decoded frames on disk, at the size that training wants. Deleting them loses only time."""

import contextlib
import hashlib
import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from robot_cl.core import Camera, Image
from robot_cl.store.cache_folder import CHECKSUM_BYTES, CacheFolder, is_intact
from robot_cl.store.episode import Episode, Rows
from robot_cl.store.video import halved

Resize = Callable[[str, Image], Image]
"""Takes a camera's name and (N, height, width, 3) images."""

_log = logging.getLogger(__name__)


class _Probe:
    """Identifies a resize function by its output on noise, so no setting can be overlooked.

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
    """Keeps a file for each episode, camera and way of resizing: its raw frames.

    A file is built when it is first needed. If it does not fit, its frames come from the video.

    Args:
        budget_gb: The limit for the whole workspace. To make room, the oldest files that this cache
            does not need are deleted. With 0, the cache is neither used nor changed.
    """

    def __init__(self, workspace: Path, resize: Resize, budget_gb: float) -> None:
        self.folder, self._resize = CacheFolder(workspace, budget_gb), resize
        self._probes: dict[Camera, _Probe] = {}
        self._files: dict[tuple[str, str], str | None] = {}
        """The path of each file that has been looked for, or None if it is to be streamed."""

    def shape(self, camera: Camera) -> tuple[int, ...]:
        """Returns the shape of a resized frame."""
        return self._probe(camera).shape

    def want(self, episodes: Iterable[Episode]) -> None:
        """Protects these episodes' files from being deleted to make room for one another."""
        self.folder.episodes.update(episode.id for episode in episodes)

    def prepare(self, episode: Episode, camera: str) -> bool:
        """Builds the file if it is missing and fits, and returns whether it is there."""
        if (episode.id, camera) not in self._files:
            try:
                found = self._find_or_build(episode, camera) if self.folder.budget else None
            except OSError as error:
                _log.debug("Not caching %s: %s", episode.id, error)
                found = None
            self._files[episode.id, camera] = found
        return self._files[episode.id, camera] is not None

    def read(self, episode: Episode, camera: str, rows: list[int], out: Image) -> None:
        """Fills `out` with these ascending readings of a camera."""
        if self.prepare(episode, camera):
            if read_rows(self._files[episode.id, camera] or "", rows, out):
                return
            # Another process has needed the room. A rebuilt file would be deleted again.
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
            self.folder.keys.add(self._probes[camera].key)
        return self._probes[camera]

    def _find_or_build(self, episode: Episode, camera: str) -> str | None:
        probe = self._probe(_camera(episode, camera))
        path = self.folder.path(episode.id, probe.key)
        size = episode.count(camera) * math.prod(probe.shape) + CHECKSUM_BYTES
        if not self.folder.surveyed:
            for each in episode.spec.cameras:
                with contextlib.suppress(LookupError):  # The policy may not know this camera.
                    self._probe(each)
            with contextlib.suppress(OSError):  # A read-only cache is still of use.
                self.folder.reserve(0)
        if not (path.exists() and path.stat().st_size == size and is_intact(path)):
            if not self.folder.reserve(size):
                return None
            self.folder.write(path, (piece.tobytes() for piece in self._decoded(episode, camera)))
        return str(path)


def _camera(episode: Episode, name: str) -> Camera:
    return episode.spec.cameras[episode.spec.camera_names.index(name)]


def read_rows(path: str, rows: list[int], out: Image, offset: int = 0) -> bool:
    """Reads without mapping the file, which would count towards this process's memory."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        size, read = out.nbytes // len(rows), 0
        for place, row in enumerate(rows):
            read += os.preadv(descriptor, [out[place].data], offset + row * size)
        return read == out.nbytes
    finally:
        os.close(descriptor)
