"""Any of LeRobot's teleoperators that gives joint positions, as a teacher."""

import contextlib
import math
import threading
import time
from collections.abc import Mapping
from typing import Any

from robot_cl_hardware.devices.building import explained
from robot_cl_hardware.devices.device import Device
from robot_cl_hardware.leader import Leader

_PERIOD_S = 0.008


class LeRobotLeader(Leader):
    """Reads a leader arm. The keys are as in `LeRobotRobot`, and `device` is `--teleop.*`."""

    def __init__(
        self,
        *,
        device: Mapping[str, Any],
        calibration: str | Mapping[str, str] | None = None,
        joints: Mapping[str, Any] | None = None,
    ) -> None:
        self._device = Device("teleoperators", "teacher", device, calibration, joints)
        self.calibration = self._device.calibration
        self._pose: tuple[Mapping[str, float], float] = {}, -math.inf
        try:
            self._device.connect(configure=True)
            with explained("The leader cannot be read"):
                self._read()
        except BaseException:
            self._device.close()
            raise
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._work, name="leader", daemon=True)
        self._thread.start()

    def pose(self) -> tuple[Mapping[str, float], float]:
        return self._pose

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self._device.close()

    def _work(self) -> None:
        while not self._closed.wait(_PERIOD_S):
            with contextlib.suppress(Exception):  # Its pose grows old, and the follower holds.
                self._read()

    def _read(self) -> None:
        asked, before = time.monotonic(), self._pose[0]
        pose, _ = self._device.read()
        for name in before.keys() & self._device.servos.keys():
            # A wrist turned past its encoder's end would otherwise spin the follower a full turn.
            pose[name] = before[name] + math.remainder(pose[name] - before[name], 2 * math.pi)
        self._pose = pose, asked
