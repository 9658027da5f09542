"""Has the robot follow a leader arm, and records demonstrations."""

from launch.actions import DeclareLaunchArgument, Shutdown
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchDescription

ARGUMENTS = {
    "robot": (None, "The robot's config, as `robot-cl setup` writes it."),
    "teacher": (None, "The leader's config, as `robot-cl setup` writes it, or ros_leader."),
    "workspace": ("workspace", "The folder of the robot's episodes and versions."),
    "task": ("", "A task's name or file. A new name needs an instruction."),
    "instruction": ("", "What the demonstrations show."),
    "time_limit_s": ("0", "The length of an episode. 0 takes the task's."),
    "episodes": ("0", "Run so many at once, and exit. With 0, each waits for start_episode."),
    "record": ("true", "Store the episodes in the workspace."),
    "dry_run": ("false", "Publish no commands, and leave the servos as they are."),
    "compressed": ("false", "Send images as JPEG, as over a network."),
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
            node("driver", "driver", "robot workspace dry_run compressed overrides"),
            node(
                "policy",
                "policy",
                "robot teacher workspace task instruction time_limit_s episodes record dry_run "
                "overrides",
            ),
        ]
    )
