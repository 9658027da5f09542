"""Emulated arms and configs for the tests of devices and nodes."""

import contextlib
import dataclasses
import gc
import json
import threading

from robot_cl_hardware.emulated.arm import MOTORS
from robot_cl_hardware.emulated.bus import EmulatedBus

# The tests share their cores with others, and must not take a stall for a fault.
PATIENT = {"timeout_s": 1.0}
RECKLESS = {"_target_": "emulators.policy.RecklessPolicy"}


def written(path, config):
    path.write_text(json.dumps(config, default=str))
    return str(path)


def calibration_file(path, motors=MOTORS):
    return written(path, {name: dataclasses.asdict(motor) for name, motor in motors.items()})


@contextlib.contextmanager
def ideal_arm(folder, name="arm", motors=MOTORS):
    """A bus whose powered servos are at their goals at once. `settings` are those that reach it."""
    bus, done = EmulatedBus(folder / name, motors), threading.Event()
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
