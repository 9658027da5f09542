"""Sends a stored episode's commands to the robot again, and exits."""

import sys
from pathlib import Path

from launch import LaunchDescription

sys.path.append(str(Path(__file__).parent))
from robot_cl_launch import description, node

ARGUMENTS = {
    "robot": (None, "The robot's config, as `robot-cl setup` writes it."),
    "episode": (None, "The episode's id, from `robot-cl episodes`."),
    "workspace": ("workspace", "The folder of the robot's episodes and versions."),
    "dry_run": ("false", "Publish no commands, and leave the servos as they are."),
    "speed": ("1", "Recorded seconds a second. Speed limits still apply."),
    "overrides": ("", "Hydra overrides, such as robot.qos=reliable, separated by spaces."),
    "namespace": ("/", "The namespace of every node and relative topic."),
}


def generate_launch_description() -> LaunchDescription:
    return description(
        __file__,
        ARGUMENTS,
        node("driver", "driver", "robot workspace dry_run overrides"),
        node("replay", "replay", "robot episode workspace speed dry_run overrides"),
    )
