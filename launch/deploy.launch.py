"""Drives a robot with a version. The driver node idles if ros2_control has the arm."""

import sys
from pathlib import Path

from launch import LaunchDescription

sys.path.append(str(Path(__file__).parent))
from robot_cl_launch import description, node


def generate_launch_description() -> LaunchDescription:
    return description(
        __file__,
        node("driver", "driver", "robot workspace dry_run compressed use_sim_time overrides"),
        node(
            "policy",
            "policy",
            "robot workspace version follow policy backends python task instruction "
            "new_words time_limit_s episodes device record dry_run autostart use_sim_time "
            "overrides",
        ),
    )
