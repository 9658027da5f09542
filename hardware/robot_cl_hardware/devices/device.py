"""One of LeRobot's robots or teleoperators, in radians and metres."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from robot_cl.core import InputError
from robot_cl_hardware.calibration import read_calibration, read_legacy
from robot_cl_hardware.devices.building import build_device, explained
from robot_cl_hardware.devices.bus import buses_of
from robot_cl_hardware.devices.ports import claimed
from robot_cl_hardware.presentation import Servo
from robot_cl_hardware.settings import JointSettings, Line, entries, joint_settings

_POSITION = ".pos"


@dataclass(frozen=True)
class Joint:
    key: str
    """In LeRobot's observations and actions."""
    unit: str
    to_ours: Line
    settings: JointSettings
    servo: Servo | None


class Device:
    """Builds and checks a LeRobot device. Nothing talks to the hardware before `connect`.

    Args:
        kind: "robots" or "teleoperators".
        section: The config's name in messages.
    """

    def __init__(
        self,
        kind: str,
        section: str,
        settings: object,
        calibration: object,
        joints: object,
        legacy_calibration: object = None,
    ) -> None:
        given = entries(f"{section}.device", settings)
        if given.get("cameras"):
            raise InputError(f"Move {section}.device.cameras to {section}.cameras.")
        if "port" in given and not given["port"]:
            raise InputError(f"{section}.device.port is not set. `robot-cl setup` finds it.")
        motors = {side: read_calibration(file) for side, file in _by_side(calibration).items()}
        self._ports = list(_serial_ports(given))
        self._claims, self._connected = contextlib.ExitStack(), False
        self._claim()  # Before LeRobot, which takes seconds to import.
        try:
            self.lerobot = build_device(kind, f"{section}.device", given, motors)
            self.buses = buses_of(self.lerobot)
            self.joints = self._joints(section, joints, _by_side(legacy_calibration))
        except BaseException:
            self._claims.close()
            raise
        self.servos = {name: joint.servo for name, joint in self.joints.items() if joint.servo}
        self.calibration = {name: servo.record for name, servo in self.servos.items()} or None

    def connect(self, configure: bool) -> None:
        """Opens the device, and with `configure` lets LeRobot set its servos up.

        That switches the torque off for a moment, so it is skipped if any joint is powered.
        """
        for bus in self.buses.values():
            bus.open()
        with explained("LeRobot cannot connect"):
            if self.buses and not configure:
                return
            powered = self.buses.values() if hasattr(self.lerobot, "send_action") else ()
            for bus in powered:
                bus.set_goals_to_present()
            if any(bus.has_torque() for bus in powered):
                for bus in powered:
                    bus.enable_torque()
                return
            for bus in self.buses.values():
                bus.close()
            self.lerobot.connect(calibrate=False)
            self._connected, calibrated = True, self.lerobot.is_calibrated
        if not calibrated:
            raise InputError(f"{self.lerobot} is not calibrated. Run `lerobot-calibrate`.")

    def reconnect(self, configure: bool) -> None:
        self.close()
        self._claim()
        self.connect(configure)

    def read(self) -> tuple[dict[str, float], Mapping[str, Any]]:
        """Returns the positions by our names, and all that LeRobot gave."""
        for bus in self.buses.values():
            bus.flush_replies()
        values = getattr(self.lerobot, "get_observation", None) or self.lerobot.get_action
        given = values()
        return {name: j.to_ours(float(given[j.key])) for name, j in self.joints.items()}, given

    def write(self, positions: Mapping[str, float]) -> None:
        """Sends joint positions. Any other action, such as a mobile base's speed, is zero."""
        action = dict.fromkeys(self.lerobot.action_features, 0.0)
        for name, joint in self.joints.items():
            action[joint.key] = joint.to_ours.inverse()(positions[name])
        self.lerobot.send_action(action)

    def close(self) -> None:
        for bus in self.buses.values():
            bus.close()
        if not self.buses and self._connected:
            config = getattr(self.lerobot, "config", None)
            if hasattr(config, "disable_torque_on_disconnect"):
                setattr(config, "disable_torque_on_disconnect", False)  # noqa: B010
            with contextlib.suppress(Exception):
                self.lerobot.disconnect()
        self._claims.close()

    def _claim(self) -> None:
        with contextlib.ExitStack() as claims:
            for port in self._ports:
                claims.enter_context(claimed(port))
            self._claims = claims.pop_all()

    def _joints(self, section: str, given: object, legacy: Mapping[str, str]) -> dict[str, Joint]:
        keys = [key for key in self.lerobot.action_features if str(key).endswith(_POSITION)]
        if not keys:
            raise InputError(f"{self.lerobot} has no joint positions, which is all that we use.")
        sources = [key.removesuffix(_POSITION) for key in keys]
        settings = joint_settings(f"{section}.joints", given, sources)
        joints = {}
        for side, bus in self.buses.items():
            motors = bus.motors()
            old = read_legacy(legacy[side], motors) if side in legacy else {}
            for motor_name, motor in motors.items():
                source = f"{side}_{motor_name}" if side else motor_name
                if source in settings:
                    _, own = settings[source]
                    unit, ticks = bus.unit(motor_name), bus.ticks(motor_name)
                    grips = unit == "percent"
                    to_rad = motor.to_rad(grips, ticks).then(own.line)
                    servo = Servo(motor, grips, to_rad, old.get(motor_name), ticks)
                    to_ours = motor.to_lerobot(unit, ticks).inverse().then(to_rad)
                    joints[source] = Joint(source + _POSITION, "rad", to_ours, own, servo)
        for source, (name, own) in settings.items():
            if source not in joints:
                if own.unit is None:
                    raise InputError(
                        f"Refusing to move: the unit of {source} is unknown. Give it in {section}, "
                        f"as in `joints: {{{name}: {{unit: deg, low: -1.5, high: 1.5}}}}`."
                    )
                joints[source] = Joint(source + _POSITION, *own.to_si(), own, None)
        return {name: joints[source] for source, (name, _) in settings.items()}


def _by_side(files: object) -> dict[str, str]:
    if isinstance(files, Mapping):
        return {str(side): str(file) for side, file in files.items()}
    return {"": str(files)} if files else {}


def _serial_ports(settings: Mapping[str, Any]) -> Iterator[str]:
    """Yields the ports that are paths. Any other is a CAN interface or a network port."""
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _serial_ports(value)
        elif key == "port" and "/" in str(value):
            yield str(value)
