"""Reads joints' units and limits from a robot description."""

import contextlib
import math
from dataclasses import dataclass
from xml.etree import ElementTree

_UNITS = {"revolute": "rad", "continuous": "rad", "prismatic": "m"}


@dataclass(frozen=True)
class UrdfJoint:
    unit: str
    ends: tuple[float, float]
    speed: float


def read_urdf(text: str) -> dict[str, UrdfJoint]:
    """Returns the joints that it can read. The config must give the limits of any other."""
    try:
        elements = ElementTree.fromstring(text).findall("joint")
    except ElementTree.ParseError:
        return {}
    joints = {}
    for element in elements:
        limit = next((each.attrib for each in element.findall("limit")), {})
        with contextlib.suppress(KeyError, ValueError):
            kind = element.attrib["type"]
            ends = -math.inf, math.inf
            if kind != "continuous":
                ends = float(limit.get("lower", 0)), float(limit["upper"])
            speed = float(limit.get("velocity", 0))
            if ends[0] <= ends[1]:
                joint = UrdfJoint(_UNITS[kind], ends, speed if speed > 0 else math.inf)
                joints[element.attrib["name"]] = joint
    return joints
