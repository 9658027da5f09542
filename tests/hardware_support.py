"""Emulated arms and configs for the tests of devices and nodes."""

import contextlib
import dataclasses
import gc
import json
import threading
import time

from robot_cl_hardware.emulated.arm import MOTORS
from robot_cl_hardware.emulated.bus import EmulatedBus

# The tests share their cores with others, and must not take a stall for a fault.
PATIENT = {"timeout_s": 1.0}
RECKLESS = {"_target_": "emulators.policy.RecklessPolicy"}
_STATUS, _OVERHEAT, _OVERLOAD = 65, 4, 32  # An STS3215's status register, and two of its flags.


class FaultyBus(EmulatedBus):
    """A bus whose faults a test can switch on."""

    late_s = 0.0
    """Delays the next reply by this much."""
    silent = False
    """Whether packets are lost, as over a loose plug."""

    def ticks_written(self, name):
        return [goal.ticks for goal in self.goals if goal.name == name]

    def overload(self, name, overloaded=True):
        self._memory[self._ids[name]][_STATUS] = _OVERLOAD * overloaded

    def overheat(self, name):
        self._memory[self._ids[name]][_STATUS] |= _OVERHEAT

    def _answer(self, packet):
        reply = b"" if self.silent else super()._answer(packet)
        if reply and self.late_s:
            late_s, self.late_s = self.late_s, 0.0
            time.sleep(late_s)
        return reply


def written(path, config):
    path.write_text(json.dumps(config, default=str))
    return str(path)


def calibration_file(path, motors=MOTORS):
    return written(path, {name: dataclasses.asdict(motor) for name, motor in motors.items()})


@contextlib.contextmanager
def ideal_arm(folder, name="arm", motors=MOTORS):
    """A bus whose powered servos are at their goals at once. `settings` are those that reach it."""
    bus, done = FaultyBus(folder / name, motors), threading.Event()
    file = calibration_file(folder / f"{name}.json", motors)
    bus.settings = {
        "device": {"type": "so101_follower", "port": str(bus.port)},
        "calibration": file,
    }
    bus.blocked = set()

    def follow():
        while not done.wait(0.003):
            for joint in motors.keys() - bus.blocked:
                if (goal := bus.goal(joint)) is not None:
                    bus.move(joint, goal)

    thread = threading.Thread(target=follow)
    thread.start()
    gc.disable()  # A collection stalls the bus's thread for longer than LeRobot waits.
    try:
        yield bus
    finally:
        gc.enable()
        done.set()
        thread.join()
        bus.unplug()


def as_leader(bus):
    return bus.settings | {"device": bus.settings["device"] | {"type": "so101_leader"}}
