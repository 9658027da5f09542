"""Drives a robot with a version. The driver node idles if ros2_control has the arm."""

import sys
from pathlib import Path

from launch import LaunchDescription

sys.path.append(str(Path(__file__).parent))
from robot_cl_launch import description, node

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
    "new_words": ("false", "Move on an instruction that the version has not learned."),
    "time_limit_s": ("0", "The length of an episode. 0 takes the task's."),
    "episodes": ("0", "Run this many, and exit. With 0, each waits for start_episode."),
    "device": ("auto", "Where a LeRobot policy runs: auto, cpu or cuda."),
    "record": ("true", "Store the episodes in the workspace."),
    "dry_run": ("false", "Publish no commands, and leave the servos as they are."),
    "autostart": ("true", "Configure and activate the policy node without a lifecycle manager."),
    "compressed": ("false", "Send images as JPEG, as over a network."),
    "use_sim_time": ("false", "Follow /clock."),
    "overrides": ("", "Hydra overrides, such as robot.qos=reliable, separated by spaces."),
    "namespace": ("/", "The namespace of every node and relative topic."),
}


def generate_launch_description() -> LaunchDescription:
    return description(
        __file__,
        ARGUMENTS,
        node("driver", "driver", "robot workspace dry_run compressed use_sim_time overrides"),
        node(
            "policy",
            "policy",
            "robot workspace version follow policy backends python task instruction "
            "new_words time_limit_s episodes device record dry_run autostart use_sim_time "
            "overrides",
        ),
    )
