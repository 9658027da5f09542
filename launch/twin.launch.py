"""Drives a simulated twin with a version, while the physical robot follows the twin."""

import sys
from pathlib import Path

from launch import LaunchDescription

sys.path.append(str(Path(__file__).parent))
from robot_cl_launch import description, node, value


def generate_launch_description() -> LaunchDescription:
    return description(
        __file__,
        node("driver", "driver", "robot workspace dry_run overrides"),
        node(
            "driver",
            "twin",
            "workspace task max_error dry_run overrides",
            robot=value("simulator"),
            physical=value("robot"),
        ),
        node(
            "policy",
            "policy",
            "robot workspace version follow task instruction time_limit_s episodes device "
            "new_words record dry_run overrides",
            twin=True,
        ),
        simulator=("sim", "The twin's config, as `robot-cl fit` writes it."),
        max_error=("0.25", "How far, in radians, a joint may stray from its twin."),
    )
