"""The newest readings, handed from the threads that receive them to the control loop."""

import collections
import threading
from collections.abc import Sequence

import numpy as np

from robot_cl.core import JOINTS, Image, Observation

_MAX_MISSED = 16


class Readings:
    def __init__(self, joints: int) -> None:
        self._lock = threading.Lock()
        self._joints = np.full(joints, np.nan)
        self._joint_times = np.full(joints, -np.inf)
        self._times = {JOINTS: -np.inf}
        self._images: dict[str, Image] = {}
        self._unseen = collections.deque[tuple[str, Image, float]](maxlen=_MAX_MISSED)

    @property
    def times(self) -> dict[str, float]:
        with self._lock:
            return dict(self._times)

    def image(self, camera: str) -> Image | None:
        return self._images.get(camera)

    def has_joint(self, column: int) -> bool:
        return bool(np.isfinite(self._joint_times[column]))

    def put_joints(self, columns: Sequence[int], values: Sequence[float], time: float) -> None:
        """Stores some joints' positions. The capture time of all joints is that of the oldest."""
        with self._lock:
            self._joints[columns], self._joint_times[columns] = values, time
            # A recording tells readings apart by their times, so each needs its own.
            self._times[JOINTS] = max(float(self._joint_times.min()), self._times[JOINTS] + 1e-7)

    def put_image(self, camera: str, image: Image, time: float) -> None:
        """Raises `ValueError` if the camera's size has changed."""
        if (shape := self._images.get(camera, image).shape) != image.shape:
            raise ValueError(f"its images are no longer {shape[1]}x{shape[0]}")
        with self._lock:
            time = max(time, self._times.get(camera, -np.inf) + 1e-7)
            self._images[camera], self._times[camera] = image, time
            self._unseen.append((camera, image, time))

    def take(self, now: float) -> Observation:
        with self._lock:
            missed = [frame for frame in self._unseen if frame[2] < self._times[frame[0]]]
            self._unseen.clear()
            return Observation(
                now, self._joints.copy(), dict(self._images), dict(self._times), missed=missed
            )
