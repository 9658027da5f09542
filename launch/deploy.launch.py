"""Drives a robot with a version. The driver node idles if ros2_control has the arm."""

from launch.actions import DeclareLaunchArgument, Shutdown
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchDescription

ARGUMENTS = {
    "robot": (None, "The robot's config, as `robot-cl setup` writes it."),
    "workspace": ("workspace", "The folder of the robot's episodes and versions."),
    "version": ("current", "The version to run."),
    "follow": ("false", "Swap to each newly promoted version between episodes."),
    "policy": ("", "The config of a Policy of your own, in place of a version."),
    "backends": ("", "A back-end config, or ws://HOST:PORT, in place of a version."),
    "python": ("", "Where the nodes' Python is older than 3.12: a full install's, for versions."),
    "task": ("", "A task's name or file. By default, the last that the version learned."),
    "instruction": ("", "What to say instead of the task's own instruction."),
    "time_limit_s": ("0", "The length of an episode. 0 takes the task's."),
    "episodes": ("0", "Run so many at once, and exit. With 0, each waits for start_episode."),
    "device": ("auto", "Where a LeRobot policy runs: auto, cpu or cuda."),
    "record": ("true", "Store the episodes in the workspace."),
    "dry_run": ("false", "Publish no commands, and leave the servos as they are."),
    "autostart": ("true", "Configure and activate the policy node without a lifecycle manager."),
    "compressed": ("false", "Send images as JPEG, as over a network."),
    "use_sim_time": ("false", "Follow /clock."),
    "overrides": ("", "Hydra overrides, such as robot.qos=reliable, separated by spaces."),
    "namespace": ("/", "The namespace of every node and relative topic."),
}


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


def generate_launch_description() -> LaunchDescription:
    return LaunchDescription(
        [
            *(
                DeclareLaunchArgument(name, default_value=default, description=about)
                for name, (default, about) in ARGUMENTS.items()
            ),
            node("driver", "driver", "robot workspace dry_run compressed use_sim_time overrides"),
            node(
                "policy",
                "policy",
                "robot workspace version follow policy backends python task instruction "
                "time_limit_s episodes device record dry_run autostart use_sim_time overrides",
            ),
        ]
    )
