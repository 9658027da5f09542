"""Sends a stored episode's commands to the robot again, after going slowly to its start."""

import contextlib
import sys
from dataclasses import dataclass
from typing import Annotated, Any

from robot_cl_hardware.nodes import running
from robot_cl_hardware.nodes.running import interrupted, log, setting

# isort: split
import numpy as np
import rclpy

from robot_cl import config
from robot_cl.control.physical import clock_of
from robot_cl.core import Task, WallClock
from robot_cl.core.settings import between, checked
from robot_cl.workspace.calibrations import check_calibration
from robot_cl_hardware.nodes.runner import open_deployment
from robot_cl_hardware.ros.connection import spinning
from robot_cl_hardware.ros.robot import RosRobot


@checked()
@dataclass(frozen=True)
class Parameters:
    robot: str = setting("ros", "A robot config's name or YAML file.")
    workspace: str = setting("workspace", "The folder that holds the episode.")
    episode: str = setting("", "The episode's id.")
    speed: Annotated[float, between(0.01, 4)] = setting(1.0, "The playback speed. Limits apply.")
    dry_run: bool = setting(False, "Whether to publish no commands.")


def play(robot: RosRobot, episode: Any, speed: float) -> None:
    from robot_cl.rollout.playback import Playback  # It needs the store, and so Python 3.12.

    playback = Playback(episode, robot, clock_of(robot, WallClock()), speed)
    robot.reset(Task(episode.origin.task, episode.labels.instruction), episode.origin.seed or 0)
    errors = np.nan_to_num(playback.play(interrupted.is_set).joints).max(axis=0)
    worst = episode.spec.joints[int(errors.argmax())]
    log.info("Replayed. Largest error: %.3f %s, in %s.", errors.max(), worst.unit, worst.name)


def main() -> None:
    node = rclpy.create_node("replay")
    given, overrides = running.read_parameters(node, Parameters)
    episode = open_deployment(given.workspace).episode(given.episode)
    robot_config = config.compose(overrides, robot=given.robot)["robot"]
    # Our driver holds while one of its cameras stalls, so the replay must see them, to wait too.
    describes_arm = any(robot_config.node.get(key) for key in ("controllers", "joints", "arms"))
    is_direct = describes_arm and running.builds(robot_config, RosRobot)
    robot = running.connect(robot_config, given.dry_run, cameras={} if is_direct else None)
    with contextlib.closing(robot):
        check_calibration(given.workspace, robot.calibration)

        def stop() -> str:
            robot.stop("The stop service was called.")
            return "Stopped."

        running.offer(node, "~/stop", stop)
        with spinning(node):
            play(robot, episode, given.speed)


if __name__ == "__main__":
    sys.exit(running.run("replay", main))
