"""Has the robot follow a leader arm, and records demonstrations."""

import sys
from pathlib import Path

from launch import LaunchDescription

sys.path.append(str(Path(__file__).parent))
from robot_cl_launch import description, node


def generate_launch_description() -> LaunchDescription:
    return description(
        __file__,
        node("driver", "driver", "robot workspace dry_run compressed overrides"),
        node(
            "policy",
            "policy",
            "robot teacher workspace task instruction time_limit_s episodes record dry_run "
            "overrides",
        ),
        teacher=(None, "The leader's config, as `robot-cl setup` writes it, or ros_leader."),
        task=("", "A task's name or file. A new name needs an instruction."),
        instruction=("", "What the demonstrations show."),
    )
