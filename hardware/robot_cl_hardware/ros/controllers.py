"""Reads which controllers take positions, and for which joints, from ros2_control's YAML."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from robot_cl.core import InputError, unknown_name
from robot_cl.core.text import listed
from robot_cl.core.yaml_reader import Node
from robot_cl_hardware.ros.parameters import WILDCARDS, Name, ParameterFile, matches, parts

Kind = Literal["forward", "trajectory", "gripper", "parallel_gripper"]

_MANAGER = "controller_manager"
_TOPICS = {"forward": "commands", "trajectory": "joint_trajectory"}
_VARIABLE = re.compile(r"\$\((var|arg) [^)]*\)")


@dataclass(frozen=True)
class Controller:
    name: str
    namespace: str
    kind: Kind
    joints: tuple[str, ...]
    max_effort: float | None = None
    """The file's setting for a gripper that needs one, in N or N m."""
    needs_effort: bool = False
    """Whether it is a gripper that applies no more effort than each goal allows."""

    @property
    def topic(self) -> str:
        """Its command topic, or a gripper's action, within the namespace."""
        return f"{self.name}/{_TOPICS.get(self.kind, 'gripper_cmd')}"

    @property
    def is_gripper(self) -> bool:
        return self.kind not in _TOPICS


def read_controllers(
    path: str | Path, tf_prefix: str = "", namespace: str | None = None
) -> list[Controller]:
    """Returns the controllers of one namespace, or of each that the file names.

    `tf_prefix` replaces launch variables in joints' names.
    """
    file = ParameterFile(Path(path).expanduser())
    spaces = {
        space: _in_namespace(file, space, tf_prefix)
        for space in dict.fromkeys(map(_namespace_of, file.names))
    }
    spaces = {space: some for space, some in spaces.items() if _is_named(file, space, some)}
    if namespace is not None:
        spaces.setdefault(parts(namespace), _in_namespace(file, parts(namespace), tf_prefix))
    complete = {each.name for some in spaces.values() for each in some if each.joints}
    for name in (each.name for some in spaces.values() for each in some):
        if name not in complete and any(section[-1] == name for section in file.names):
            raise InputError(f"{path}: the controller {name} lists no joints.")
    found = {space: [each for each in some if each.joints] for space, some in spaces.items()}
    if not any(found.values()):
        types = (value.text() for name in file.names for value in _types(file, name).values())
        raise InputError(
            f"{path} has no controller that takes positions. It needs a forward position "
            "controller or a joint trajectory controller, each with its type and joints. Types "
            f"in it: {listed(sorted(set(types)), 4) or 'none'}."
        )
    if namespace is None:
        return list(dict.fromkeys(each for some in found.values() for each in some))
    own = found.pop(parts(namespace))
    others = [some for some in found.values() if some]
    # A launch file may move a file that is written for one namespace into another.
    is_moved = len(others) == 1 and not any(
        _namespace_of(name) == parts(namespace) for name in file.names
    )
    if is_moved and len(others[0]) > len(own):
        return others[0]
    if not own:
        raise several_namespaces(path, [each for some in others for each in some])
    return own


def several_namespaces(path: str | Path, controllers: Sequence[Controller]) -> InputError:
    spaces = ", ".join(sorted({each.namespace or "/" for each in controllers}))
    return InputError(
        f"{path} has controllers in these namespaces: {spaces}. Give one as robot.namespace, or "
        "describe a pair under robot.arms."
    )


def choose(
    controllers: Sequence[Controller], names: Sequence[str], running: Sequence[Controller]
) -> list[Controller]:
    """Returns those named, or else those running, and the grippers of any other joints."""
    by_name = {controller.name: controller for controller in controllers}
    if unknown := set(names) - by_name.keys():
        raise unknown_name("controller", str(unknown.pop()), by_name)
    arms = [controller for controller in controllers if not controller.is_gripper]
    chosen = (
        [c for c in controllers if c.name in names] or [c for c in arms if c in running] or arms
    )
    joints = [joint for controller in chosen for joint in controller.joints]
    if len(set(joints)) < len(joints):
        raise InputError(
            f"The controllers {', '.join(c.name for c in chosen)} share joints. Name the active "
            "one as robot.controller; `ros2 control list_controllers` shows which it is."
        )
    return chosen + [c for c in controllers if c.is_gripper and c.joints[0] not in joints]


def _namespace_of(section: Name) -> Name:
    return tuple(part for part in section[:-1] if part != "**")


def _is_named(file: ParameterFile, space: Name, controllers: Sequence[Controller]) -> bool:
    """Whether the file names the namespace for these controllers, and not only for other nodes."""
    nodes = [(*space, name) for name in (_MANAGER, *(each.name for each in controllers))]
    own = [section for section in file.names if _namespace_of(section) == space]
    return any(matches(section, node) for section in own for node in nodes)


def _types(file: ParameterFile, manager: Name) -> dict[str, Node]:
    """Returns the types that a controller manager declares, by controller."""
    given = file.of(manager) if manager[-1] == _MANAGER else {}
    split = ((key.partition("."), value) for key, value in given.items())
    return {name: value for (name, _, key), value in split if key == "type" and value.is_scalar}


def _in_namespace(file: ParameterFile, space: Name, tf_prefix: str) -> list[Controller]:
    """Returns those that take positions. Another namespace may be the one to list their joints."""
    types = _types(file, (*space, _MANAGER))
    named = [name[-1] for name in file.names if matches(name, (*space, name[-1]))]
    found = []
    for name in dict.fromkeys([*named, *types]):
        if name in (_MANAGER, *WILDCARDS):
            continue
        parameters = file.of((*space, name))
        declared = parameters.get("type") or types.get(name)
        if declared is None or (kind := _kind(declared.text(), parameters)) is None:
            continue
        joints = _joints(name, parameters.get("joints" if kind in _TOPICS else "joint"), tf_prefix)
        needs_effort = kind == "gripper" and declared.text().startswith("effort_")
        effort = parameters.get("max_effort") if needs_effort else None
        max_effort = effort.number(0, 10_000, "N or N m") if effort else None
        namespace = "/".join(part for part in space if part != "*")
        found.append(Controller(name, namespace, kind, joints, max_effort, needs_effort))
    return found


def _joints(controller: str, given: Node | None, tf_prefix: str) -> tuple[str, ...]:
    if given is None:
        return ()
    joints = [_VARIABLE.sub(lambda _: tf_prefix, item.text()) for item in given.items()]
    if not joints or len(set(joints)) < len(joints):
        raise given.error(f"{controller} must list each of its joints once.")
    return tuple(joints)


def _kind(declared: str, parameters: dict[str, Node]) -> Kind | None:
    package, _, name = declared.partition("/")
    if name.endswith("JointTrajectoryController"):
        return "trajectory"
    if name == "GripperActionController":
        return "parallel_gripper" if package.startswith("parallel") else "gripper"
    interface = parameters["interface_name"].text() if "interface_name" in parameters else None
    forwards = name == "ForwardCommandController" and interface == "position"
    return "forward" if forwards or name == "JointGroupPositionController" else None
