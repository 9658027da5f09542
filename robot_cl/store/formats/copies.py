"""Recognises a stored episode in an edited copy: renamed, relabelled, trimmed or encoded again."""

import contextlib
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import JOINTS, Image
from robot_cl.core.opencv import opencv
from robot_cl.store import Episode, video
from robot_cl.store.files import DamagedError
from robot_cl.store.formats.alignment import Aligned, Readings
from robot_cl.store.formats.recording import Numbers, Video
from robot_cl.store.layout import sensor_path

_MIN_POSES = 5
_SHARED = 0.9
"""A copy shares this fraction of the shorter episode's poses. Others share only rest poses."""
_MOVED = 0.05
"""Shared poses that span less than this fraction of an episode's range are an arm at rest."""
_THUMBNAIL, _NOISE = (16, 16), 32
"""Encoding an image again changes no pixel of its thumbnail by this much."""

_Hashes = NDArray[np.uint64]


class Motions:
    """The poses of stored episodes, which are read when first asked for."""

    def __init__(self, stored: Collection[Episode]) -> None:
        self._stored = stored
        self._by_width: dict[int, _Index] = {}

    def shared_with(self, episode: Aligned) -> list[Episode]:
        """Returns the stored episodes that contain its joint readings, or that it contains."""
        if not (width := len(episode.spec.joints)):
            return []
        if width not in self._by_width:
            self._by_width[width] = _Index([e for e in self._stored if len(e.spec.joints) == width])
        return self._by_width[width].matches(np.unique(_hashes(episode.sensors[JOINTS].values)))


def looks_alike(episode: Aligned, other: Episode) -> bool:
    """Whether they share a motion, and each of the episode's cameras shows what the other has."""
    readings = episode.sensors[JOINTS]
    joints = readings.values[readings.seen], other.seen(JOINTS)
    hashes = _hashes(joints[0]), _hashes(joints[1])
    _, steps, others_steps = np.intersect1d(*hashes, return_indices=True)
    if len(episode.spec.cameras) > len(other.spec.cameras):
        return False
    if not len(steps):
        return True
    if _reach(joints[0][steps]) < _MOVED * max(map(_reach, joints)):
        return False
    middle = np.argsort(steps)[len(steps) // 2]
    own = (_image(episode.sensors[name], steps[middle]) for name in episode.spec.camera_names)
    others = [_thumbnail(other.seen(n, others_steps[[middle]])[0]) for n in other.spec.camera_names]
    return all(any(np.abs(a - b).max() < _NOISE for b in others) for a in map(_thumbnail, own))


def _reach(joints: NDArray[Any]) -> float:
    finite = joints[np.isfinite(joints).all(axis=1)]
    return float(np.ptp(finite, axis=0).max()) if len(finite) else 0.0


class _Index:
    def __init__(self, episodes: list[Episode]) -> None:
        self._episodes, poses = episodes, [_poses(episode) for episode in episodes]
        self._counts = np.array([len(each) for each in poses], int)
        every = np.concatenate([np.empty(0, np.uint64), *poses])
        order = np.argsort(every)
        self._poses = every[order]
        self._owners = np.repeat(np.arange(len(poses)), self._counts)[order]

    def matches(self, poses: _Hashes) -> list[Episode]:
        firsts, stops = self._poses.searchsorted(poses), self._poses.searchsorted(poses, "right")
        owners = [self._owners[firsts[at] : stops[at]] for at in np.flatnonzero(firsts < stops)]
        shared = np.bincount(np.concatenate([self._owners[:0], *owners]), None, len(self._counts))
        needed = np.maximum(_SHARED * np.minimum(self._counts, len(poses)), _MIN_POSES)
        return [self._episodes[at] for at in np.flatnonzero(shared >= needed)]


def _poses(episode: Episode) -> _Hashes:
    with contextlib.suppress(DamagedError):  # A copy may be all that is left of it.
        return np.unique(_hashes(episode.read(f"{sensor_path(JOINTS)}/values")))
    return np.empty(0, np.uint64)


def _hashes(joints: NDArray[Any]) -> _Hashes:
    """Hashes each row as float32, whatever the order of its columns."""
    with np.errstate(over="ignore"):
        bits = (joints.astype(np.float32) + 0).view(np.uint32).astype(np.uint64)
    mixed = bits * np.uint64(0x9E3779B97F4A7C15)
    hashes: _Hashes = (mixed ^ mixed >> np.uint64(29)).sum(axis=1, dtype=np.uint64)
    return hashes


def _image(readings: Readings, step: int) -> Image:
    stream, row = readings.stream, readings.start + int(readings.seen[step])
    assert not isinstance(stream, Numbers)
    if not isinstance(stream, Video):
        return next(iter(stream.read(row, row + 1)))
    packets = [*stream.read(row, row + 1)]
    frames, keys = np.array([p.frame for p in packets]), np.array([p.key for p in packets])
    [frame] = video.decode(stream.codec, frames, keys, lambda at: packets[at].data, [0])
    return video.to_rgb(frame, stream.codec, *stream.shape[:2])


def _thumbnail(image: Image) -> NDArray[np.int_]:
    cv2 = opencv()
    return np.asarray(cv2.resize(image, _THUMBNAIL, interpolation=cv2.INTER_AREA), int)
