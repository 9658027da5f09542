"""Loads an arm's kinematics from an MJCF or a URDF."""

from pathlib import Path
from xml.etree import ElementTree

import mujoco

from robot_cl.core import InputError, unknown_name
from robot_cl_sim.arm import SHIPPED

# Without these, a link behind a fixed joint loses its name and a link without mass is refused.
_URDF_COMPILER = {"fusestatic": "false", "boundmass": "0.001", "boundinertia": "0.000001"}


def load_model(arm: str) -> mujoco.MjModel:
    """Loads a shipped arm by name, or a file."""
    path = SHIPPED.get(arm, Path(arm).expanduser())
    if not path.is_file():
        raise InputError(
            f"{unknown_name('teacher.arm', arm, SHIPPED)} Or give the path of an MJCF or a URDF."
        )
    try:
        root = ElementTree.parse(path).getroot()
        if root.tag != "robot":
            return mujoco.MjSpec.from_file(str(path)).compile()
        return mujoco.MjSpec.from_string(_skeleton(root)).compile()
    except (ValueError, OSError, ElementTree.ParseError) as error:
        raise InputError(
            f"Cannot load the arm {path}: {str(error).strip()}\n"
            "teacher.arm takes an MJCF or a plain URDF. Expand a xacro file first."
        ) from error


def _skeleton(urdf: ElementTree.Element) -> str:
    """Keeps only links' names and joints, so that no mesh needs to be found."""
    for element in list(urdf):
        if element.tag == "link":
            del element[:]
        elif element.tag != "joint":
            urdf.remove(element)
    ElementTree.SubElement(ElementTree.SubElement(urdf, "mujoco"), "compiler", _URDF_COMPILER)
    return ElementTree.tostring(urdf, encoding="unicode")
