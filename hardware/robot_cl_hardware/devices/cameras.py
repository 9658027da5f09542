"""Reads one of LeRobot's cameras on a thread of its own."""

import contextlib
import threading
from typing import Any

from robot_cl.core import Clock, InputError
from robot_cl_hardware.devices.building import build_camera, explained
from robot_cl_hardware.readings import Readings
from robot_cl_hardware.settings import check_crop, cropped, entries

_WAIT_MS = 200
_FIRST_WAIT_MS = 3000


class CameraReader:
    """Reads one camera, so that each frame has its own time and delays no joint reading."""

    def __init__(self, name: str, settings: object, readings: Readings, clock: Clock) -> None:
        key = f"robot.cameras.{name}"
        given: dict[str, Any] = {"type": "opencv"} | entries(key, settings)
        self._crop = given.pop("crop", None)
        check_crop(f"{key}.crop", self._crop)
        self._name, self._readings, self._clock = name, readings, clock
        self._camera = build_camera(key, given)
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._work, name=f"camera {name}", daemon=True)
        self._connect()
        self._thread.start()

    def reconnect(self) -> None:
        self._disconnect()
        self._connect()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self._disconnect()

    def _connect(self) -> None:
        try:
            with explained(f"Camera {self._name}", "Check its cable, and that it is not in use."):
                self._camera.connect(warmup=False)
                self._read(_FIRST_WAIT_MS)
        except InputError:
            self._disconnect()
            raise

    def _disconnect(self) -> None:
        with contextlib.suppress(Exception):
            self._camera.disconnect()

    def _read(self, wait_ms: float) -> None:
        image = self._camera.async_read(wait_ms)
        self._readings.put_image(self._name, cropped(image, self._crop), self._clock.now())

    def _work(self) -> None:
        while not self._closed.is_set():
            try:
                self._read(_WAIT_MS)
            except Exception:  # Its last frame grows old, and the robot holds.
                self._closed.wait(0.02)
