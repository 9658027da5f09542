"""Drives a simulated twin with a version, while the physical robot follows the twin."""

import sys
from pathlib import Path

from launch import LaunchDescription

sys.path.append(str(Path(__file__).parent))
from robot_cl_launch import description, node, value

ARGUMENTS = {
    "robot": (None, "The robot's config, as `robot-cl setup` writes it."),
    "simulator": ("sim", "The twin's config, as `robot-cl fit` writes it."),
    "workspace": ("workspace", "The folder of the robot's episodes and versions."),
    "version": ("current", "The version to run."),
    "follow": ("false", "Swap to each newly promoted version between episodes."),
    "task": ("", "A task's name or file. By default, the last that the version learned."),
    "instruction": ("", "What to say instead of the task's own instruction."),
    "new_words": ("false", "Move on an instruction that the version has not learned."),
    "time_limit_s": ("0", "The length of an episode. 0 takes the task's."),
    "episodes": ("0", "Run this many, and exit. With 0, each waits for start_episode."),
    "device": ("auto", "Where a LeRobot policy runs: auto, cpu or cuda."),
    "record": ("true", "Store the episodes in the workspace."),
    "dry_run": ("false", "Publish no commands, and leave the servos as they are."),
    "max_error": ("0.25", "How far, in radians, a joint may stray from its twin."),
    "overrides": ("", "Hydra overrides, such as robot.qos=reliable, separated by spaces."),
    "namespace": ("/", "The namespace of every node and relative topic."),
}


def generate_launch_description() -> LaunchDescription:
    return description(
        __file__,
        ARGUMENTS,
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
    )
