"""What the launch files share. It lies beside them, as the launcher may use another Python."""

import difflib
import sys
from pathlib import Path
from typing import Any, NamedTuple

from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchDescription

_ARGUMENTS = {
    "robot": (None, "The robot's config, as `robot-cl setup` writes it."),
    "workspace": ("workspace", "The folder of the robot's episodes and versions."),
    "version": ("current", "The version to run."),
    "follow": ("false", "Swap to each newly promoted version between episodes."),
    "policy": ("", "The config of a Policy of your own, in place of a version."),
    "backends": ("", "A back-end config, or ws://HOST:PORT, in place of a version."),
    "python": ("", "Where the nodes' Python is older than 3.12: a full install's, for versions."),
    "task": ("", "A task's name or file. By default, the last that the version learned."),
    "instruction": ("", "What to say instead of the task's own instruction."),
    "new_words": ("false", "Move on an instruction that the version has not learned."),
    "time_limit_s": ("0", "The length of an episode. 0 takes the task's."),
    "episodes": ("0", "Run this many, and exit. With 0, each waits for start_episode."),
    "device": ("auto", "Where a LeRobot policy runs: auto, cpu or cuda."),
    "record": ("true", "Store the episodes in the workspace."),
    "dry_run": ("false", "Publish no commands, and leave the servos as they are."),
    "autostart": ("true", "Configure and activate the policy node without a lifecycle manager."),
    "compressed": ("false", "Send images as JPEG, as over a network."),
    "use_sim_time": ("false", "Follow /clock."),
    "overrides": ("", "Hydra overrides, such as robot.qos=reliable, separated by spaces."),
    "namespace": ("/", "The namespace of every node and relative topic."),
}
"""Each argument's default, or None if it is required, and its description."""

_BUILT_IN = {
    "launch-prefix",
    "launch-prefix-filter",
    "emulate_tty",
    "sigterm_timeout",
    "sigkill_timeout",
}
_MISSPELT = 0.85
"""How alike two names are, at least, if one is the other with a slip."""


class NodeEntry(NamedTuple):
    action: Node
    arguments: list[str]


def description(file: str, *nodes: NodeEntry, **own: tuple[str | None, str]) -> LaunchDescription:
    """Declares the nodes' arguments. Any other is refused before a node starts.

    Args:
        own: Arguments that only this file has, or that have another default or meaning in it.
    """
    used = {"namespace", *own}.union(*(entry.arguments for entry in nodes))
    arguments = {name: about for name, about in (_ARGUMENTS | own).items() if name in used}

    def refuse_unknown(context: Any) -> None:
        # Only `ros2 launch` has argv. A file that includes ours passes on all its own arguments.
        included = hasattr(context, "argv") and not _is_launched(Path(file))
        for name in sorted(context.launch_configurations.keys() - arguments.keys() - _BUILT_IN):
            if not included or difflib.get_close_matches(name.lower(), arguments, 1, _MISSPELT):
                near = difflib.get_close_matches(name.lower(), arguments)
                raise RuntimeError(
                    f"Unknown argument {name!r}. Choose from: {', '.join(near or arguments)}."
                )

    declared = [
        DeclareLaunchArgument(name, default_value=default, description=about)
        for name, (default, about) in arguments.items()
    ]
    actions = [entry.action for entry in nodes]
    return LaunchDescription([OpaqueFunction(function=refuse_unknown), *declared, *actions])


def _is_launched(file: Path) -> bool:
    """Whether the command names this file, and not another package's of the same name."""
    by_path = any(Path(word).resolve() == file.resolve() for word in sys.argv)
    return by_path or {"robot_cl", file.name} <= set(sys.argv)


def value(name: str) -> ParameterValue:
    """Returns an argument as text, for the node to check. Launch takes `task:=12` for a number."""
    return ParameterValue(
        LaunchConfiguration(name), value_type=bool if name == "use_sim_time" else str
    )


def node(executable: str, name: str, arguments: str, **parameters: object) -> NodeEntry:
    """Passes the launch `arguments`, separated by spaces, to a node as its parameters."""
    action = Node(
        package="robot_cl",
        executable=executable,
        name=name,
        namespace=LaunchConfiguration("namespace"),
        parameters=[{key: value(key) for key in arguments.split()} | parameters],
        output="screen",
        on_exit=Shutdown(),
    )
    return NodeEntry(action, arguments.split())
