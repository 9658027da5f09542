"""Sends a stored episode's commands to the robot again, and exits."""

import sys
from pathlib import Path

from launch import LaunchDescription

sys.path.append(str(Path(__file__).parent))
from robot_cl_launch import description, node


def generate_launch_description() -> LaunchDescription:
    return description(
        __file__,
        node("driver", "driver", "robot workspace dry_run overrides"),
        node("replay", "replay", "robot episode workspace speed dry_run overrides"),
        episode=(None, "The episode's id, from `robot-cl episodes`."),
        speed=("1", "Recorded seconds a second. Speed limits still apply."),
    )
