"""Reads joints' units and limits from a robot description."""

import contextlib
import math
from dataclasses import dataclass
from xml.etree import ElementTree

_UNITS = {"revolute": "rad", "continuous": "rad", "prismatic": "m"}
_RANGES = {"so101_hardware_interface/So101HardwareBridge": {"gripper": (0.0, math.pi)}}
"""By hardware plugin, the joints that are not in their URDF's unit. so101_ros2 scales LeRobot's
0 to 100% to these values."""


@dataclass(frozen=True)
class UrdfJoint:
    unit: str
    ends: tuple[float, float]
    speed: float
    range: tuple[float, float] | None = None
    """Its values in ROS at those ends, if its hardware has a scale of its own."""


def read_urdf(text: str) -> dict[str, UrdfJoint]:
    """Returns the joints that it can read. The config must give the limits of any other."""
    try:
        robot = ElementTree.fromstring(text)
    except ElementTree.ParseError:
        return {}
    ranges: dict[str, tuple[float, float]] = {}
    for plugin in robot.findall("ros2_control/hardware/plugin"):
        ranges |= _RANGES.get((plugin.text or "").strip(), {})
    joints = {}
    for element in robot.findall("joint"):
        limit = next((each.attrib for each in element.findall("limit")), {})
        with contextlib.suppress(KeyError, ValueError):
            name, kind = element.attrib["name"], element.attrib["type"]
            ends = -math.inf, math.inf
            if kind != "continuous":
                ends = float(limit.get("lower", 0)), float(limit["upper"])
            speed = float(limit.get("velocity", 0))
            if ends[0] <= ends[1]:
                speed = speed if speed > 0 else math.inf
                joints[name] = UrdfJoint(_UNITS[kind], ends, speed, ranges.get(name))
    return joints
