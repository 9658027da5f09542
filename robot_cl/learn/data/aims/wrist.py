"""Reads one camera's clips from stored episodes, and caches their tracks."""

import contextlib
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from robot_cl.core import Floats
from robot_cl.core.opencv import opencv
from robot_cl.learn.data.aims.clip import SIDE, Clip
from robot_cl.learn.data.aims.hand import Hand, find_hand
from robot_cl.learn.data.aims.tracking import track
from robot_cl.learn.data.view import ReplayView
from robot_cl.store.cache_folder import CHECKSUM_BYTES, is_intact
from robot_cl.store.episode import Episode

_SURVEYED_EPISODES, _SURVEYED_STEPS = 20, 10_000
"""The hand is looked for in a task's first episodes, until either limit is reached."""
_REVISION = 2
"""Raise it when tracking changes, so that cached tracks are made again."""


@dataclass(frozen=True)
class Wrist:
    view: ReplayView
    camera: str
    gripper: str

    def hand(self, episodes: Sequence[Episode]) -> Hand | None:
        clips, steps = [], 0
        for episode in episodes:
            spec = episode.spec
            if self.camera in spec.camera_names and self.gripper in spec.action_names:
                clips.append(self._clip(episode))
                steps += episode.steps
            if len(clips) == _SURVEYED_EPISODES or steps >= _SURVEYED_STEPS:
                break
        return find_hand(clips) if clips else None

    def aims(self, episode: Episode, hand: Hand) -> Floats:
        settings = _REVISION, self.camera, hand.middle, hand.grasp_point.tolist()
        key = hashlib.sha256(repr(settings).encode() + hand.template.tobytes()).hexdigest()[:16]
        cache = self.view.cache_folder
        cache.keys.add(key)
        path = cache.path(episode.id, key)
        with contextlib.suppress(OSError):
            if cache.budget and is_intact(path):
                stored = np.frombuffer(path.read_bytes()[:-CHECKSUM_BYTES], np.float32)
                return stored.reshape(episode.steps, -1)
        aims = track(self._clip(episode), hand)
        with contextlib.suppress(OSError):
            if cache.budget and cache.reserve(aims.nbytes + CHECKSUM_BYTES):
                cache.write(path, [aims.tobytes()])
        return aims

    def _clip(self, episode: Episode) -> Clip:
        cv2 = opencv()
        frames = [
            cv2.resize(frame, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
            for piece in self.view.frames(episode, self.camera)
            for frame in piece
        ]
        grip = episode.read("steps/executed")[:, episode.spec.action_names.index(self.gripper)]
        known = np.flatnonzero(np.isfinite(grip))
        gaps = np.flatnonzero(~episode.follows())[1:]
        grip = np.interp(np.arange(len(grip)), known, grip[known])
        return Clip(np.stack(frames), grip, tuple(gaps.tolist()))
