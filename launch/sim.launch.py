"""Drives the MuJoCo arm with a version, over the topics of a real arm."""

import sys
from pathlib import Path

from launch import LaunchDescription

sys.path.append(str(Path(__file__).parent))
from robot_cl_launch import description, node

ARGUMENTS = {
    "robot": ("sim", "A simulator config's name or YAML file."),
    "workspace": ("workspace", "The folder of the robot's episodes and versions."),
    "version": ("current", "The version to run."),
    "follow": ("false", "Swap to each newly promoted version between episodes."),
    "task": ("", "A task's name or file. By default, the last that the version learned."),
    "instruction": ("", "What to say instead of the task's own instruction."),
    "new_words": ("false", "Move on an instruction that the version has not learned."),
    "time_limit_s": ("0", "The length of an episode. 0 takes the task's."),
    "episodes": ("5", "Run this many, and exit. With 0, each waits for start_episode."),
    "seed": ("0", "Decides the start states."),
    "device": ("auto", "Where a LeRobot policy runs: auto, cpu or cuda."),
    "record": ("true", "Store the episodes in the workspace."),
    "autostart": ("true", "Configure and activate the policy node without a lifecycle manager."),
    "compressed": ("false", "Send images as JPEG, as over a network."),
    "use_sim_time": ("true", "Run on the simulator's /clock, rather than in real time."),
    "speed": ("1", "Simulated seconds a second, with use_sim_time."),
    "overrides": ("", "Hydra overrides, such as robot.qos=reliable, separated by spaces."),
    "namespace": ("/sim", "The nodes' namespace. In a real arm's, they would drive that too."),
}


def generate_launch_description() -> LaunchDescription:
    return description(
        __file__,
        ARGUMENTS,
        node("driver", "driver", "robot workspace task compressed speed use_sim_time overrides"),
        node(
            "policy",
            "policy",
            "robot workspace version follow task instruction time_limit_s episodes seed device "
            "new_words record autostart use_sim_time overrides",
        ),
    )
