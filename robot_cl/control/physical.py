"""Reads the stop, the clock and the provenance of a robot that may be physical."""

from typing import Any

from robot_cl.core import Clock, InputError, Physical, Robot
from robot_cl.core.abilities import (
    HasClock,
    MayBeSimulated,
    TracksObjects,
    calibration_of,
    simulator_of,
)


class StoppedError(InputError):
    """The robot's latched stop is set."""


def check_not_stopped(robot: Robot) -> None:
    if isinstance(robot, Physical) and (reason := robot.stop_reason) is not None:
        raise StoppedError(f"The robot is stopped, and holds: {reason}")


def clock_of(robot: Robot, given: Clock) -> Clock:
    """Returns the clock to drive a robot by. One that follows a simulator's time has its own."""
    return (robot.own_clock or given) if isinstance(robot, HasClock) else given


def is_simulated(robot: Robot) -> bool:
    """Whether a robot that looks physical has a simulator behind its topics."""
    says_so = isinstance(robot, MayBeSimulated) and bool(robot.simulated)
    return says_so and isinstance(robot, Physical)


def provenance(robot: Robot) -> dict[str, Any]:
    """Returns the fields of an episode's origin that only the robot knows, once it is reset."""
    if not isinstance(robot, Physical):
        return {"simulator": simulator_of(robot)}
    start = None
    if isinstance(robot, TracksObjects) and (objects := robot.object_poses()):
        positions = zip(robot.spec.joints, robot.observe().joints.tolist(), strict=True)
        joints = {joint.name: at for joint, at in positions if joint.unit in ("rad", "m")}
        start = {"joints": joints, "objects": objects}
    return {"simulated": is_simulated(robot), "calibration": calibration_of(robot), "start": start}
