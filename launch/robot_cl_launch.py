"""What the launch files share. It lies beside them, as the launcher may use another Python."""

import difflib
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchDescription

_LAUNCHS_OWN = {
    "launch-prefix",
    "launch-prefix-filter",
    "emulate_tty",
    "sigterm_timeout",
    "sigkill_timeout",
}
_MISSPELT = 0.85
"""How alike two names are, at least, if one is the other with a slip."""


def description(
    file: str, arguments: Mapping[str, tuple[str | None, str]], *nodes: Node
) -> LaunchDescription:
    """Takes each argument's default and meaning. Any other is refused before a node starts."""

    def refuse_unknown(context: Any) -> None:
        # Only `ros2 launch` has argv. A file that includes ours passes on all its own arguments.
        included = hasattr(context, "argv") and not _is_launched(Path(file))
        for name in sorted(context.launch_configurations.keys() - arguments.keys() - _LAUNCHS_OWN):
            if not included or difflib.get_close_matches(name.lower(), arguments, 1, _MISSPELT):
                near = difflib.get_close_matches(name.lower(), arguments)
                raise RuntimeError(
                    f"Unknown argument {name!r}. Choose from: {', '.join(near or arguments)}."
                )

    declared = [
        DeclareLaunchArgument(name, default_value=default, description=about)
        for name, (default, about) in arguments.items()
    ]
    return LaunchDescription([OpaqueFunction(function=refuse_unknown), *declared, *nodes])


def _is_launched(file: Path) -> bool:
    """Another package's file of the same name is not ours."""
    by_path = any(Path(word).resolve() == file.resolve() for word in sys.argv)
    return by_path or {"robot_cl", file.name} <= set(sys.argv)


def value(name: str) -> ParameterValue:
    """As text, which the node checks. Launch would read `task:=12` as a number."""
    return ParameterValue(
        LaunchConfiguration(name), value_type=bool if name == "use_sim_time" else str
    )


def node(executable: str, name: str, arguments: str, **parameters: object) -> Node:
    return Node(
        package="robot_cl",
        executable=executable,
        name=name,
        namespace=LaunchConfiguration("namespace"),
        parameters=[{key: value(key) for key in arguments.split()} | parameters],
        output="screen",
        on_exit=Shutdown(),
    )
