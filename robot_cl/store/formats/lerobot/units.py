"""The units in which LeRobot's drivers record the values that are not the angles of an arm."""

import re

from robot_cl.store.formats.recording import UNKNOWN

_LINEAR_SPEED = re.compile(r"(^|base[._])([xy]\.vel|v[xy])$")
_TURNING_SPEED = re.compile(r"(^|base[._])(theta\.vel|vtheta)$")


def unit_by_name(name: str, angles: str) -> str | None:
    """Returns the unit of a speed or a torque, given that of the arm's angles, or else None."""
    if _LINEAR_SPEED.search(name):
        return "m/s"
    if _TURNING_SPEED.search(name):
        return "rad/s" if angles == "rad" else "deg/s"
    if name.endswith(".vel"):
        return f"{angles}/s" if angles in ("rad", "deg") else UNKNOWN
    return "Nm" if name.endswith(".torque") else None
