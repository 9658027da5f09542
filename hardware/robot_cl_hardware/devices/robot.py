"""Any LeRobot robot as one of ours."""

import contextlib
import math
import threading
import time
from collections.abc import Mapping
from typing import Annotated, Any

from robot_cl.core import Clock, Dimension, Floats, InputError, Precautions
from robot_cl.core.settings import between, checked
from robot_cl.core.spec import is_gripper
from robot_cl_hardware.devices.building import explained
from robot_cl_hardware.devices.cameras import CameraReader
from robot_cl_hardware.devices.device import Device, Joint
from robot_cl_hardware.presentation import presentation_of
from robot_cl_hardware.readings import Readings
from robot_cl_hardware.robot import HardwareRobot
from robot_cl_hardware.settings import built, entries

_STATUS_S = 0.2
_LOST_S = 1.0
_CUT = "Support the arm, and cut its power."
_NO_BUS = "without a Feetech or Dynamixel bus, its own driver decides on the torque."


@checked("robot")
class LeRobotRobot(HardwareRobot):
    """Drives a LeRobot robot, from a thread of its own, as one read can take 150 ms to fail.

    Args:
        device: What LeRobot's commands take as `--robot.*`, without the cameras.
        calibration: The file, or for a pair one under `left` and `right`. None: by `device.id`.
        cameras: By name, LeRobot's settings, and optionally a `crop`.
        joints: By name, the fields of `JointSettings`.
        max_speed: In rad/s, for each joint that has none of its own.
        units: What policies and recordings see: rad, deg, normalized or legacy_deg.
        release: Whether to switch the torque off at the end. The arm then falls.

    Attributes:
        unsure_at: When the servos were last connected to, or silent. They may lack earlier goals.
    """

    def __init__(
        self,
        clock: Clock,
        *,
        device: Mapping[str, Any],
        calibration: str | Mapping[str, str] | None = None,
        legacy_calibration: str | Mapping[str, str] | None = None,
        cameras: Mapping[str, Any] | None = None,
        joints: Mapping[str, Any] | None = None,
        rate_hz: Annotated[float, between(1, 500)] = 50,
        max_speed: Annotated[float, between(0.001, 100)] = 1.0,
        units: str = "rad",
        name_prefix: str = "",
        name_suffix: str = "",
        release: bool = False,
        precautions: Mapping[str, Any] | None = None,
    ) -> None:
        safety = built(Precautions, "robot.precautions", precautions)
        self._clock, self._period = clock, 1 / rate_hz
        self._configure = not safety.dry_run
        self._io, self._wake = threading.Lock(), threading.Event()
        self._goal: tuple[Floats, float] | None = None
        self._closed = False
        self._faults: dict[str, str] = {}
        self._positions: dict[str, float] = {}
        with contextlib.ExitStack() as stack:
            self._device = Device(
                "robots", "robot", device, calibration, joints, legacy_calibration
            )
            stack.callback(self._device.close)
            if not self._device.buses and (safety.dry_run or release):
                raise InputError(f"There is no dry run or release for this device: {_NO_BUS}")
            dimensions = [_dimension(*each, max_speed) for each in self._device.joints.items()]
            shown = presentation_of(
                dimensions, self._device.servos, units, name_prefix, name_suffix
            )
            self.calibration = self._device.calibration
            self._readings = Readings(len(dimensions))
            self._cameras = {}
            for name, settings in entries("robot.cameras", cameras).items():
                self._cameras[name] = CameraReader(name, settings, self._readings, clock)
                stack.callback(self._cameras[name].close)
            features = self._device.lerobot.observation_features.items()
            self._own_cameras = [k for k, v in features if isinstance(v, tuple) and v[2:] == (3,)]
            self._device.connect(self._configure)
            self.unsure_at = clock.now()
            with explained("The robot cannot be read"):
                self._read()
            self._describe(dimensions, [*self._cameras, *self._own_cameras], rate_hz, safety)
            self.present(shown)
            if release and not safety.dry_run:
                stack.callback(self._switch_off)
            self._stack = stack.pop_all()
        self._thread = threading.Thread(target=self._work, name="robot", daemon=True)
        self._thread.start()

    @property
    def warnings(self) -> list[str]:
        return super().warnings + [f"{name} is {text}" for name, text in self._faults.items()]

    def release(self) -> None:
        """Switches the torque off. The arm falls."""
        if not self._device.buses:
            raise InputError(f"It is stopped, but still powered: {_NO_BUS}")
        self._switch_off()
        with self._io, explained("The torque may still be on", _CUT):
            if any(bus.has_torque() for bus in self._device.buses.values()):
                raise InputError(f"The torque is still on. {_CUT}")

    def close(self) -> None:
        self._closed = True
        self._wake.set()
        self._thread.join()
        self._stack.close()

    def _switch_off(self) -> None:
        with self._io:
            for bus in self._device.buses.values():
                bus.release()

    def _send(self, positions: Floats) -> None:
        self._goal = positions, time.monotonic()
        self._wake.set()

    def _recover(self) -> None:
        """Reconnects whatever has gone silent, and powers a limp arm in its present pose."""
        now, times = self._clock.now(), self._readings.times
        for name, camera in self._cameras.items():
            if now - times[name] > _LOST_S:
                camera.reconnect()
        with self._io, explained("The robot cannot be read"):
            self._goal, self._positions = None, {}
            if not self._is_ready():
                self.unsure_at = now
                self._device.reconnect(self._configure)
            self._read()
            reason = self._check_servos()
        if reason is not None:
            raise InputError(reason)

    def _is_ready(self) -> bool:
        try:
            self._device.read()
            return not self._configure or not any(b.limp() for b in self._device.buses.values())
        except Exception:
            return False

    def _work(self) -> None:
        answered = checked = time.monotonic()
        while not self._closed:
            self._wake.wait(self._period / 2)
            self._wake.clear()
            try:
                with self._io:
                    self._write()
                    self._read()
                    answered = time.monotonic()
                    if answered - checked > _STATUS_S:
                        checked = answered
                        if (reason := self._check_servos()) and self.stop_reason is None:
                            self.stop(reason)
            except Exception as error:  # Meanwhile the joints grow old, and the robot holds.
                if time.monotonic() - answered <= _LOST_S:
                    continue
                self.unsure_at = self._clock.now()
                if self.stop_reason is None:
                    cause = " ".join(str(error).split())[:200]
                    self.stop(f"The arm no longer answers ({cause}). Check its cable and power.")

    def _write(self) -> None:
        goal, self._goal = self._goal, None
        if goal is not None and self.stop_reason is None:
            positions, sent = goal
            if time.monotonic() - sent < self.precautions.timeout_s:
                self._device.write(dict(zip(self._device.joints, positions.tolist(), strict=True)))

    def _read(self) -> None:
        asked = self._clock.now()  # A retry may get the first try's late reply.
        positions, given = self._device.read()
        for name in self._device.servos:
            if abs(positions[name] - self._positions.get(name, positions[name])) > math.pi:
                self.stop(
                    f"The encoder of {name} wrapped around. Turn the joint to its middle, and run "
                    "`lerobot-calibrate`."
                )
        self._positions = positions
        self._readings.put_joints(range(len(positions)), list(positions.values()), asked)
        for name in self._own_cameras:
            if given[name] is not self._readings.image(name):
                self._readings.put_image(name, given[name], asked)

    def _check_servos(self) -> str | None:
        """Returns a reason to stop. A gripper that squeezes is overloaded by design."""
        self._faults = {
            f"{side} {name}".strip(): text
            for side, bus in self._device.buses.items()
            for name, text in bus.faults().items()
        }
        for name, text in self._faults.items():
            if not (is_gripper(name) and text == "overloaded"):
                return (
                    f"The servo of {name} is {text}. It may still pull, so switch it off before "
                    "you free the arm. Check its power supply."
                )
        return None


def _dimension(name: str, joint: Joint, max_speed: float) -> Dimension:
    ends = None
    if (servo := joint.servo) is not None:
        # One tick in, because LeRobot rounds down.
        ends = [servo.to_rad(servo.motor.range_min + 1), servo.to_rad(servo.motor.range_max)]
    return joint.settings.dimension(name, joint.unit, ends, max_speed)
