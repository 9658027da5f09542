"""What running an episode asks of a robot that may be physical."""

from typing import Any

from robot_cl.core import Clock, InputError, Physical, Robot


class StoppedError(InputError):
    """The robot's latched stop is set."""


def check_not_stopped(robot: Robot) -> None:
    if isinstance(robot, Physical) and (reason := robot.stop_reason) is not None:
        raise StoppedError(f"The robot is stopped, and holds: {reason}")


def clock_of(robot: Robot, given: Clock) -> Clock:
    """Returns the clock to drive a robot by. One that follows a simulator's time has its own."""
    own: Clock | None = getattr(robot, "own_clock", None)
    return own or given


def is_simulated(robot: Robot) -> bool:
    """Whether a robot that looks physical has a simulator behind its topics."""
    return isinstance(robot, Physical) and bool(getattr(robot, "simulated", False))


def provenance(robot: Robot) -> dict[str, Any]:
    """Returns the fields of an episode's origin that only the robot knows, once it is reset."""
    if not isinstance(robot, Physical):
        return {"simulator": getattr(robot, "simulator", None)}
    start = None
    if hasattr(robot, "object_poses") and (objects := robot.object_poses()):
        positions = zip(robot.spec.joints, robot.observe().joints.tolist(), strict=True)
        joints = {joint.name: at for joint, at in positions if joint.unit in ("rad", "m")}
        start = {"joints": joints, "objects": objects}
    calibration = getattr(robot, "calibration", None)
    return {"simulated": is_simulated(robot), "calibration": calibration, "start": start}
