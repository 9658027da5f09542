"""Gives each training sample its aim."""

import contextlib
import hashlib
import logging
from collections.abc import Iterable
from typing import Protocol, runtime_checkable

import numpy as np

from robot_cl.core import Floats, Spec
from robot_cl.core.opencv import opencv
from robot_cl.core.spec import is_gripper
from robot_cl.core.text import listed
from robot_cl.learn.aims.clip import SIDE, Clip
from robot_cl.learn.aims.hand import Hand, find_hand
from robot_cl.learn.aims.tracking import NOWHERE, track
from robot_cl.learn.keepers import Selection
from robot_cl.learn.replay import ReplayView, task_of
from robot_cl.progress import progress_bar
from robot_cl.store.cache_folder import CHECKSUM_BYTES, CacheFolder, is_sound
from robot_cl.store.episode import Episode

_SURVEYED = 20
"""The hand is looked for in so many of a task's episodes."""
_REVISION = 1
"""Raise it when tracking changes, so that cached tracks are made again."""
_log = logging.getLogger(__name__)


@runtime_checkable
class Aiming(Protocol):
    """A policy that can learn from `Batch.aims`."""

    spec: Spec

    @property
    def can_aim(self) -> bool: ...

    @property
    def aim_camera(self) -> str | None:
        """It is chosen once in a policy's life."""

    def aim_through(self, camera: str) -> None: ...


def aims_for(policy: Aiming, view: ReplayView, cache: CacheFolder) -> Floats | None:
    """Returns a row for each sample, or None if no camera shows a hand carrying things."""
    if not policy.can_aim:
        return None
    [gripper] = (name for name in policy.spec.action_names if is_gripper(name))
    members = {task: pool.members.tolist() for task, pool in view.pools(task_of).items()}
    for camera in [policy.aim_camera] if policy.aim_camera else policy.spec.camera_names:
        wrist = _Wrist(view, camera, gripper, cache)
        hands = {
            task: wrist.hand(view.selections[member] for member in some)
            for task, some in members.items()
        }
        if found := [task for task, hand in hands.items() if hand]:
            _log.info("It takes aim through the camera %s, in %s.", camera, listed(found, 3))
            policy.aim_through(camera)
            break
    if policy.aim_camera is None:
        return None

    aims = np.tile(NOWHERE, (len(view), 1))
    work = [(member, hand) for task, hand in hands.items() if hand for member in members[task]]
    with progress_bar("Tracking", len(work), "episodes") as bar:
        for member, hand in work:
            rows = slice(*view.starts[member : member + 2])
            aims[rows] = wrist.aims(view.selections[member], hand)
            bar.update()
    return aims


class _Wrist:
    """Tracks in one camera."""

    def __init__(self, view: ReplayView, camera: str, gripper: str, cache: CacheFolder) -> None:
        self._view, self._camera, self._gripper, self._cache = view, camera, gripper, cache

    def hand(self, selections: Iterable[Selection]) -> Hand | None:
        first = sorted(selections, key=lambda each: each.kind != "demonstration")[:_SURVEYED]
        return find_hand([self._clip(each.episode) for each in first])

    def aims(self, selection: Selection, hand: Hand) -> Floats:
        """Outside a demonstration, the hand may have gone to the wrong thing, so they are NaN."""
        episode = selection.episode
        if episode.origin.kind != "demonstration":
            return np.full((len(selection), 4), np.nan)
        settings = (
            _REVISION,
            self._camera,
            hand.middle,
            hand.closes_upward,
            hand.grasp_point.tolist(),
        )
        key = hashlib.sha256(repr(settings).encode() + hand.look.tobytes()).hexdigest()[:16]
        path = self._cache.path(episode.id, key)
        with contextlib.suppress(OSError):
            if self._cache.budget and is_sound(path):
                stored = np.frombuffer(path.read_bytes()[:-CHECKSUM_BYTES], np.float32)
                return stored.reshape(-1, 4)[selection.steps()]
        aims = track(self._clip(episode), hand)
        with contextlib.suppress(OSError):
            if self._cache.budget and self._cache.reserve(aims.nbytes + CHECKSUM_BYTES):
                self._cache.write(path, [aims.tobytes()])
        return aims[selection.steps()]

    def _clip(self, episode: Episode) -> Clip:
        cv2, size = opencv(), (SIDE, SIDE)
        frames = [
            cv2.resize(frame, size, interpolation=cv2.INTER_AREA)
            for piece in self._view.film(episode, self._camera)
            for frame in piece
        ]
        grip = episode.read("steps/executed")[:, episode.spec.action_names.index(self._gripper)]
        known = np.flatnonzero(np.isfinite(grip))
        return Clip(np.stack(frames), np.interp(np.arange(len(grip)), known, grip[known]))
