"""What the parts share."""

import contextlib
import functools
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from emulators.nodes import NodeProcess
from robot_cl_hardware.emulated.arm import MOTORS, EmulatedArm
from robot_cl_sim import SimRobot, TaskCatalog

TASK = TaskCatalog().load("red_to_yellow")
PERIOD_S, TIMEOUT_S, PAUSE_S = 0.02, 0.25, 1.0
SO101_SPEED, WINDOW = 4.4, 10
ROUNDING = 2
"""In a servo's ticks: one for each end of a step."""
RECKLESS = {"_target_": "emulators.policy.RecklessPolicy"}


def written(folder: Path, name: str, config: Mapping[str, Any]) -> Path:
    (path := folder / f"{name}.yaml").write_text(json.dumps(config))
    return path


def node(folder: Path, name: str, **parameters: Any) -> contextlib.closing[NodeProcess]:
    return contextlib.closing(NodeProcess(folder, name, parameters))


@contextlib.contextmanager
def emulated_arm(folder: Path) -> Iterator[EmulatedArm]:
    simulator = functools.partial(SimRobot, camera_hz=30)
    with contextlib.closing(EmulatedArm(folder, simulator, TASK)) as arm:
        yield arm


def require_reached(*shares: float) -> None:
    if min(shares) < 0.85:
        reached = " and ".join(f"{share:.0%}" for share in shares)
        raise RuntimeError(f"Commands reached {reached} of the range and speed: too little.")


def beyond_limits(arm: EmulatedArm) -> int:
    """Counts the goals that its servos got beyond a range or the speed limit."""
    beyond, heard = 0, arm.bus.goals.copy()
    for name, motor in MOTORS.items():
        own = [(goal.time, goal.ticks, goal.position) for goal in heard if goal.name == name]
        times, goals, positions = np.array(own).T
        ticks_a_second = SO101_SPEED / arm.to_rad[name].scale
        # Writes are timed as the emulator reads them, so speed is taken over several.
        travel = np.abs(goals[WINDOW:] - goals[:-WINDOW])
        speeds = travel / (times[WINDOW:] - times[:-WINDOW] + PERIOD_S) / ticks_a_second
        # That misses a jump after a pause. So each goal must also be near the last, or near the
        # servo, where commands start anew. A late write merges up to two intervals' ticks.
        intervals = np.diff(times, prepend=times[0])
        intervals[intervals > PAUSE_S] = 0
        reach = ticks_a_second * (intervals[:-1] + intervals[1:] + PERIOD_S) + ROUNDING
        starts = np.sort([goals[:-1], positions[1:]], axis=0)
        jumps = np.abs(goals[1:] - goals[1:].clip(*starts)) > reach
        outside = (goals < motor.range_min) | (goals > motor.range_max)
        beyond += outside.sum() + (speeds > 1).sum() + jumps.sum()
        if name == "shoulder_pan":
            require_reached(np.ptp(goals) / (motor.range_max - motor.range_min), speeds.max())
    return int(beyond)
