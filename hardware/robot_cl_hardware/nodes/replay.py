"""Sends a stored episode's commands to the robot again, after going slowly to its start."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

from robot_cl_hardware.nodes.running import (
    connect,
    interrupted,
    is_on_ros,
    log,
    offer,
    overrides_of,
    parameter,
    refuse_unknown_parameters,
    run,
)

# isort: split
import numpy as np
import rclpy

from robot_cl import config
from robot_cl.control.physical import clock_of
from robot_cl.core import Task, WallClock, check_range
from robot_cl.workspace.calibrations import check_calibration
from robot_cl_hardware.nodes.runner import open_deployment
from robot_cl_hardware.ros.connection import spinning
from robot_cl_hardware.ros.robot import RosRobot


def play(robot: RosRobot, episode: Any, speed: float) -> None:
    from robot_cl.rollout.playback import Playback  # It needs the store, and so Python 3.12.

    playback = Playback(episode, robot, clock_of(robot, WallClock()), speed)
    robot.reset(Task(episode.origin.task, episode.labels.instruction), episode.origin.seed or 0)
    errors = np.nan_to_num(playback.play(interrupted.is_set).joints).max(axis=0)
    worst = episode.spec.joints[int(errors.argmax())]
    log.info("Replayed. Largest error: %.3f %s, in %s.", errors.max(), worst.unit, worst.name)


def main() -> None:
    node = rclpy.create_node("replay")
    name = parameter(node, "robot", "ros", "A robot config's name or YAML file.")
    workspace = parameter(node, "workspace", "workspace", "The folder that holds the episode.")
    wanted = parameter(node, "episode", "", "The episode's id.")
    speed = parameter(node, "speed", 1.0, "Recorded seconds a second. Speed limits still apply.")
    dry_run = parameter(node, "dry_run", False, "Whether to publish no commands.")
    overrides = overrides_of(node, ["robot"])
    refuse_unknown_parameters(node)
    check_range("speed", speed, 0.01, 4)
    episode = open_deployment(workspace).episode(wanted)
    part = config.compose(overrides, robot=name)["robot"]
    # Our driver holds while one of its cameras stalls, so the replay must see them, to wait too.
    is_direct = is_on_ros(part) and any(map(part.node.get, ("controllers", "joints", "arms")))
    with contextlib.closing(connect(part, dry_run, cameras={} if is_direct else None)) as robot:
        check_calibration(workspace, robot.calibration)

        def stop() -> str:
            robot.stop("The stop service was called.")
            return "Stopped."

        offer(node, "~/stop", stop)
        with spinning(node):
            play(robot, episode, speed)


if __name__ == "__main__":
    sys.exit(run("replay", main))
