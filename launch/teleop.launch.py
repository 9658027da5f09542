"""Has the robot follow a leader arm, and records demonstrations."""

import sys
from pathlib import Path

from launch import LaunchDescription

sys.path.append(str(Path(__file__).parent))
from robot_cl_launch import description, node

ARGUMENTS = {
    "robot": (None, "The robot's config, as `robot-cl setup` writes it."),
    "teacher": (None, "The leader's config, as `robot-cl setup` writes it, or ros_leader."),
    "workspace": ("workspace", "The folder of the robot's episodes and versions."),
    "task": ("", "A task's name or file. A new name needs an instruction."),
    "instruction": ("", "What the demonstrations show."),
    "time_limit_s": ("0", "The length of an episode. 0 takes the task's."),
    "episodes": ("0", "Run this many, and exit. With 0, each waits for start_episode."),
    "record": ("true", "Store the episodes in the workspace."),
    "dry_run": ("false", "Publish no commands, and leave the servos as they are."),
    "compressed": ("false", "Send images as JPEG, as over a network."),
    "overrides": ("", "Hydra overrides, such as robot.qos=reliable, separated by spaces."),
    "namespace": ("/", "The namespace of every node and relative topic."),
}


def generate_launch_description() -> LaunchDescription:
    return description(
        __file__,
        ARGUMENTS,
        node("driver", "driver", "robot workspace dry_run compressed overrides"),
        node(
            "policy",
            "policy",
            "robot teacher workspace task instruction time_limit_s episodes record dry_run "
            "overrides",
        ),
    )
