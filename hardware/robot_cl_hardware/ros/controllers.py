"""Reads which controllers take positions, and for which joints, from ros2_control's YAML."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from robot_cl.core import InputError, unknown_name
from robot_cl.core.yaml_reader import Node, read_yaml

Kind = Literal["forward", "trajectory", "gripper", "parallel_gripper"]

_PARAMETERS = "ros__parameters"
_TOPICS = {"forward": "commands", "trajectory": "joint_trajectory"}
_VARIABLE = re.compile(r"\$\((var|arg) [^)]*\)")
_MAX_NODES = 2000


@dataclass(frozen=True)
class Controller:
    name: str
    namespace: str
    kind: Kind
    joints: tuple[str, ...]

    @property
    def topic(self) -> str:
        """Its command topic, or a gripper's action, within the namespace."""
        return f"{self.name}/{_TOPICS.get(self.kind, 'gripper_cmd')}"

    @property
    def is_gripper(self) -> bool:
        return self.kind not in _TOPICS


def read_controllers(path: str | Path, tf_prefix: str = "") -> list[Controller]:
    """Returns the file's controllers. `tf_prefix` replaces launch variables in joints' names."""
    nodes = _nodes(read_yaml(Path(path).expanduser()))
    types = {
        name: declared["type"].text()
        for place, parameters in nodes.items()
        if place[-1] == "controller_manager"
        for name, entry in parameters.items()
        if entry.is_mapping and "type" in (declared := entry.mapping("key"))
    }
    found = []
    for (*namespace, name), parameters in nodes.items():
        own = parameters["type"].text() if "type" in parameters else types.get(name, "")
        if (kind := _kind(own, parameters)) is not None:
            if (listed := parameters.get("joint" if "gripper" in kind else "joints")) is None:
                raise InputError(f"{path}: the controller {name} lists no joints.")
            joints = [_VARIABLE.sub(lambda _: tf_prefix, item.text()) for item in listed.items()]
            if not joints or len(set(joints)) < len(joints):
                raise listed.error(f"{name} must list each of its joints once.")
            found.append(Controller(name, "/".join(namespace), kind, tuple(joints)))
    if not found:
        raise InputError(
            f"{path} has no controller that takes positions. It needs a forward position "
            "controller or a joint trajectory controller, each with its type and joints."
        )
    return found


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


def _nodes(root: Node) -> dict[tuple[str, ...], dict[str, Node]]:
    """Returns each node's parameters by its path. Namespaces may be nested, joined or wild."""
    nodes: dict[tuple[str, ...], dict[str, Node]] = {}
    waiting: list[tuple[tuple[str, ...], Node]] = [((), root)]
    for count, (place, node) in enumerate(waiting):
        if count > _MAX_NODES:
            raise root.error(f"it has over {_MAX_NODES} nodes and namespaces.")
        for key, value in node.mapping("node").items():
            if key == _PARAMETERS and place and value.is_mapping:
                nodes.setdefault(place, {}).update(value.mapping("parameter"))
            elif key != _PARAMETERS and value.is_mapping:
                parts = [part for part in key.split("/") if part.strip("*")]
                waiting.append(((*place, *parts), value))
    return nodes


def _kind(declared: str, parameters: dict[str, Node]) -> Kind | None:
    package, _, name = declared.partition("/")
    if name.endswith("JointTrajectoryController"):
        return "trajectory"
    if name == "GripperActionController":
        return "parallel_gripper" if package.startswith("parallel") else "gripper"
    interface = parameters["interface_name"].text() if "interface_name" in parameters else None
    forwards = name == "ForwardCommandController" and interface == "position"
    return "forward" if forwards or name == "JointGroupPositionController" else None
