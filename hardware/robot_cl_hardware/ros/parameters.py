"""Reads a ROS 2 parameter file as rcl does, and gives each node the parameters that rclcpp does."""

from collections.abc import Sequence
from pathlib import Path

from robot_cl.core.yaml_reader import Node, read_yaml

Name = tuple[str, ...]
"""A node's full name in parts. In a file, `*` stands for one part, and `**` for any number."""

WILDCARDS = ("*", "**")

_PARAMETERS = "ros__parameters"
_MAX_GROUPS = 2000


class ParameterFile:
    """A file's sections. Those of one name are merged, in the place of the first."""

    def __init__(self, path: Path) -> None:
        self._sections = [(parts(name), given) for name, given in _sections(read_yaml(path))]
        self.names = [name for name, _ in self._sections if name]

    def of(self, node: Name) -> dict[str, Node]:
        """Returns a node's parameters by dotted name. A later section wins, even a wild one."""
        found: dict[str, Node] = {}
        for name, given in self._sections:
            if matches(name, node):
                found |= given
        return found


def parts(name: str) -> Name:
    return tuple(filter(None, name.split("/")))


def matches(pattern: Name, node: Name) -> bool:
    used = {0}  # How many of the node's parts the pattern so far can stand for.
    for part in pattern:
        if part == "**":
            used = set(range(min(used), len(node) + 1))
        elif not (used := {n + 1 for n in used if n < len(node) and part in ("*", node[n])}):
            return False
    return len(node) in used


def _sections(root: Node) -> Sequence[tuple[str, dict[str, Node]]]:
    sections: dict[str, dict[str, Node]] = {}
    # With each value go its node's name and, below `ros__parameters`, its own dotted name.
    waiting: list[tuple[str, str | None, Node]] = [("", None, root)]
    groups = 0
    while waiting:
        node, name, value = waiting.pop()
        if value.is_mapping or value is root:
            if (groups := groups + 1) > _MAX_GROUPS:
                raise root.error(f"it has over {_MAX_GROUPS} nodes, namespaces and groups.")
            for key, inner in reversed(list(value.pairs("node"))):
                if name is not None:
                    waiting.append((node, f"{name}.{key}" if name else key, inner))
                elif key == _PARAMETERS:
                    waiting.append((node, "", inner))
                else:
                    waiting.append((f"{node.rstrip('/')}/{key}" if node else key, None, inner))
        elif name:
            sections.setdefault(node, {})[name] = value
    return list(sections.items())
