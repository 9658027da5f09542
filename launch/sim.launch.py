"""Drives the MuJoCo arm with a version, over the topics of a real arm."""

import sys
from pathlib import Path

from launch import LaunchDescription

sys.path.append(str(Path(__file__).parent))
from robot_cl_launch import description, node


def generate_launch_description() -> LaunchDescription:
    return description(
        __file__,
        node("driver", "driver", "robot workspace task compressed speed use_sim_time overrides"),
        node(
            "policy",
            "policy",
            "robot workspace version follow task instruction time_limit_s episodes seed device "
            "new_words record autostart use_sim_time overrides",
        ),
        robot=("sim", "A simulator config's name or YAML file."),
        episodes=("5", "Run this many, and exit. With 0, each waits for start_episode."),
        seed=("0", "Decides the start states."),
        use_sim_time=("true", "Run on the simulator's /clock, rather than in real time."),
        speed=("1", "Simulated seconds a second, with use_sim_time."),
        namespace=("/sim", "The nodes' namespace. In a real arm's, they would drive that too."),
    )
