"""Sends a stored episode's commands to the robot again, and exits."""

from launch.actions import DeclareLaunchArgument, Shutdown
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchDescription

ARGUMENTS = {
    "robot": (None, "The robot's config, as `robot-cl setup` writes it."),
    "episode": (None, "The episode's id, from `robot-cl episodes`."),
    "workspace": ("workspace", "The folder of the robot's episodes and versions."),
    "dry_run": ("false", "Publish no commands, and leave the servos as they are."),
    "speed": ("1", "Recorded seconds a second. Speed limits still apply."),
    "overrides": ("", "Hydra overrides, such as robot.qos=reliable, separated by spaces."),
    "namespace": ("/", "The namespace of every node and relative topic."),
}


def value(name: str) -> ParameterValue:
    """As text, which the node checks. Launch would read `task:=12` as a number."""
    return ParameterValue(LaunchConfiguration(name), value_type=str)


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


def generate_launch_description() -> LaunchDescription:
    return LaunchDescription(
        [
            *(
                DeclareLaunchArgument(name, default_value=default, description=about)
                for name, (default, about) in ARGUMENTS.items()
            ),
            node("driver", "driver", "robot workspace dry_run overrides"),
            node("replay", "replay", "robot episode workspace speed dry_run overrides"),
        ]
    )
