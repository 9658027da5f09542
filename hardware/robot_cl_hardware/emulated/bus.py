"""Feetech STS3215 servos on a pseudo-terminal. Wire time and the servos' own control are left out.

A packet is FF FF, id, length, instruction, parameters and a checksum. A reply has the servo's
error flags in place of the instruction. Words are little-endian, with a sign bit.
"""

import os
import select
import threading
import time
import tty
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from robot_cl_hardware.calibration import TICKS, Motor

_PING, _READ, _WRITE, _SYNC_READ, _SYNC_WRITE = 1, 2, 3, 0x82, 0x83
_MODEL, _MIN, _MAX, _HOMING, _TORQUE, _GOAL, _PRESENT, _STATUS = 3, 9, 11, 31, 40, 42, 56, 65
_STS3215 = 777


class Goal(NamedTuple):
    """One write to a powered servo."""

    time: float
    """By `time.monotonic()`."""
    name: str
    ticks: int
    position: int
    """Where the servo was, in ticks."""


class EmulatedBus:
    """Servos that hold `motors` as their calibration. The owner sets their positions with `move`.

    Attributes:
        goals: Every goal that was written, in order.
    """

    def __init__(self, port: Path, motors: Mapping[str, Motor]) -> None:
        self.port = port
        self.goals: list[Goal] = []
        self._ids = {name: motor.id for name, motor in motors.items()}
        self._names = {motor.id: name for name, motor in motors.items()}
        self._memory = {motor.id: bytearray(128) for motor in motors.values()}
        for name, motor in motors.items():
            homing = abs(motor.homing_offset) | (motor.homing_offset < 0) << 11
            words = {
                _MODEL: _STS3215,
                _MIN: motor.range_min,
                _MAX: motor.range_max,
                _HOMING: homing,
            }
            for address, word in words.items():
                self._set(name, address, word)
            self.move(name, motor.middle)
        self.plug_in()

    def move(self, name: str, ticks: float, goal_too: bool = False) -> None:
        for address in (_PRESENT, _GOAL) if goal_too else (_PRESENT,):
            self._set(name, address, round(ticks) % TICKS)

    def goal(self, name: str) -> int | None:
        """Returns None while the servo's torque is off."""
        memory = self._memory[self._ids[name]]
        word = int.from_bytes(memory[_GOAL : _GOAL + 2], "little")
        return (-(word & 0x7FFF) if word >> 15 else word) if memory[_TORQUE] else None

    def plug_in(self) -> None:
        self._master, slave = os.openpty()
        tty.setraw(slave)
        self.port.symlink_to(os.ttyname(slave))
        os.close(slave)
        self._plugged = True
        self._thread = threading.Thread(target=self._serve, name="emulated bus", daemon=True)
        self._thread.start()

    def unplug(self) -> None:
        """The port disappears. The servos, which have their own supply, keep their state."""
        if self._plugged:
            self._plugged = False
            self._thread.join()
            self.port.unlink()
            os.close(self._master)

    def _set(self, name: str, address: int, word: int) -> None:
        self._memory[self._ids[name]][address : address + 2] = word.to_bytes(2, "little")

    def _serve(self) -> None:
        data = b""
        while self._plugged:
            try:
                if select.select([self._master], [], [], 0.02)[0]:
                    data += os.read(self._master, 4096)
            except OSError:  # No one has the port open.
                time.sleep(0.002)
            while (start := data.find(b"\xff\xff")) >= 0 and len(data) > start + 3:
                if len(data) < (end := start + 4 + data[start + 3]):
                    break
                packet, data = data[start + 2 : end], data[end:]
                if sum(packet) & 0xFF == 0xFF and (reply := self._answer(packet[:-1])):
                    os.write(self._master, reply)

    def _answer(self, packet: bytes) -> bytes:
        servo, instruction, rest = packet[0], packet[2], packet[3:]
        if instruction == _SYNC_READ:
            return b"".join(self._reply(each, rest[0], rest[1]) for each in rest[2:])
        if instruction == _SYNC_WRITE:
            for at in range(2, len(rest), 1 + rest[1]):
                self._write(rest[at], rest[0], rest[at + 1 : at + 1 + rest[1]])
            return b""
        if instruction == _READ:
            return self._reply(servo, rest[0], rest[1])
        if instruction == _WRITE:
            self._write(servo, rest[0], rest[1:])
        return self._reply(servo, 0, 0) if instruction in (_PING, _WRITE) else b""

    def _write(self, servo: int, address: int, data: bytes) -> None:
        if servo in self._memory:
            self._memory[servo][address : address + len(data)] = data
            name = self._names[servo]
            if address in (_GOAL, _TORQUE) and (goal := self.goal(name)) is not None:
                present = int.from_bytes(self._memory[servo][_PRESENT : _PRESENT + 2], "little")
                self.goals.append(Goal(time.monotonic(), name, goal, present))

    def _reply(self, servo: int, address: int, length: int) -> bytes:
        if (memory := self._memory.get(servo)) is None:
            return b""
        body = bytes([servo, length + 2, memory[_STATUS]]) + memory[address : address + length]
        return b"\xff\xff" + body + bytes([~sum(body) & 0xFF])
