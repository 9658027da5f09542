"""Wraps one of LeRobot's motor buses, so that it connects safely and survives late replies."""

from __future__ import annotations

import contextlib
import functools
import logging
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any

from robot_cl.core import InputError
from robot_cl.core.spec import is_gripper
from robot_cl_hardware.calibration import Motor
from robot_cl_hardware.devices.building import explained

_UNITS = {"DEGREES": "deg", "RANGE_M100_100": "normalized", "RANGE_0_100": "percent"}
_FEETECH_FLAGS = {"out of its voltage range": 1, "overheated": 4, "overloaded": 8 | 32}
_SENDER, _FLAGS = 2, 4
"""Places in a Feetech reply. Its data and a checksum follow the flags."""
_LATE_REPLY_S = 0.3
_log = logging.getLogger("robot_cl.hardware")


def buses_of(device: Any) -> dict[str, Bus]:
    """Returns a lone arm's bus under "", or a pair's under "left" and "right"."""
    arms = {"": device} | {side: getattr(device, f"{side}_arm", None) for side in ("left", "right")}
    buses = {side: getattr(arm, "bus", None) for side, arm in arms.items()}
    return {side: Bus(bus) for side, bus in buses.items() if hasattr(bus, "port_handler")}


def _reply(handler: Any, port: Any, servo: int, length: int) -> tuple[list[int], int, int]:
    """Returns a Feetech servo's next reply of this length: its data, a result and its flags.

    A reply does not name its register, and the SDK takes one of any length. It would thus give a
    late position as a status, which stops the arm.
    """
    while True:
        packet, result = handler.rxPacket(port)
        if result:  # It timed out, or the packet is corrupt.
            return [], result, 0
        if packet[_SENDER] == servo and len(data := packet[_FLAGS + 1 : -1]) == length:
            return data, result, packet[_FLAGS]


def _packet(
    receive: Callable[[Any], tuple[list[int], int]], grippers: Collection[int], port: Any
) -> tuple[list[int], int]:
    """Drops a gripper's overload flag from its reply, for which LeRobot would call it missing."""
    packet, result = receive(port)
    if not result and packet[_SENDER] in grippers:
        packet[_FLAGS] &= ~_FEETECH_FLAGS["overloaded"]
    return packet, result


class Bus:
    def __init__(self, bus: Any) -> None:
        self._bus = bus
        self.port = str(bus.port)
        self._is_feetech = hasattr(bus, "protocol_version")
        if self._is_feetech:
            handler = bus.packet_handler
            grippers = {motor.id for name, motor in bus.motors.items() if is_gripper(name)}
            handler.readRx = functools.partial(_reply, handler)
            handler.rxPacket = functools.partial(_packet, handler.rxPacket, grippers)

    def motors(self) -> dict[str, Motor]:
        bus = self._bus
        if missing := [name for name in bus.motors if name not in bus.calibration]:
            raise InputError(
                f"The arm on {self.port} has no calibration for {', '.join(missing)}. Give the "
                "file that `lerobot-calibrate` wrote as calibration, or its id as device.id."
            )
        # A Dynamixel applies its drive mode by itself.
        changes = {} if bus.apply_drive_mode else {"drive_mode": 0}
        return {name: Motor(**vars(bus.calibration[name]) | changes) for name in bus.motors}

    def unit(self, name: str) -> str:
        return _UNITS[self._bus.motors[name].norm_mode.name]

    def ticks(self, name: str) -> int:
        return int(self._bus.model_resolution_table[self._bus.motors[name].model])

    def open(self) -> None:
        """Connects and checks the calibration, which LeRobot does only after enabling torque."""
        hint = "Check the arm's power and cables. An overloaded servo needs its power cycled."
        with explained(f"The arm on {self.port} does not answer", hint):
            try:
                self._bus.connect()
            except (ConnectionError, RuntimeError):  # Its handshake gives up at one late reply.
                if not self._bus.is_connected:
                    raise
                self._bus.port_handler.closePort()
                time.sleep(_LATE_REPLY_S)
                self._bus.connect()
            matches, held = self._bus.is_calibrated, self._bus.read_calibration()
        if not matches:
            raise InputError(
                f"Wrong calibration for the arm on {self.port}: {self._difference(held)}. Is it "
                "the other arm's file or port? If not, run `lerobot-calibrate`."
            )

    def limp(self) -> list[str]:
        """Returns the motors whose torque is off."""
        return [name for name, enabled in self._read("Torque_Enable").items() if not enabled]

    def has_torque(self) -> bool:
        return len(self.limp()) < len(self._bus.motors)

    def set_goals_to_present(self) -> None:
        """Sets each limp joint's goal to its position, or torque would rush it to its last goal."""
        present = self._read("Present_Position")
        if goals := {name: present[name] for name in self.limp()}:
            self._bus.sync_write("Goal_Position", goals, normalize=False)

    def enable_torque(self) -> None:
        if limp := self.limp():
            self._bus.enable_torque(limp)

    def flush_replies(self) -> None:
        """Drops unread replies. After a late one, each read would get the previous one's answer."""
        self._bus.port_handler.is_using = False
        self._bus.port_handler.ser.reset_input_buffer()

    def faults(self) -> dict[str, str]:
        """Returns all that is wrong, by motor. Reading positions does not show it."""
        statuses = self._read("Status") if self._is_feetech else {}
        return {
            name: " and ".join(texts)
            for name, status in statuses.items()
            if (texts := [text for text, bits in _FEETECH_FLAGS.items() if status & bits])
        }

    def release(self) -> None:
        """Switches the torque off, motor by motor, because an overloaded servo's reply raises."""
        for name in self._bus.motors:
            try:
                self.flush_replies()
                self._bus.disable_torque(name, num_retry=1)
            except Exception as error:
                _log.warning("%s may still be powered: %s", name, error)

    def close(self) -> None:
        """Disconnects, and leaves the torque as it is."""
        with contextlib.suppress(Exception):
            self._bus.disconnect(disable_torque=False)

    def _read(self, register: str) -> dict[str, int]:
        self.flush_replies()
        return dict(self._bus.sync_read(register, normalize=False, num_retry=1))

    def _difference(self, held: Mapping[str, Any]) -> str:
        for name, own in held.items():
            for key in ("homing_offset", "range_min", "range_max"):
                filed = getattr(self._bus.calibration[name], key)
                if getattr(own, key) != filed:
                    return (
                        f"{key} of {name} is {filed} in the file, {getattr(own, key)} in the servo"
                    )
        return "the file names other motors"
