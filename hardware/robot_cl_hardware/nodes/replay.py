"""Sends a stored episode's commands to the robot again, after going slowly to its start."""

from __future__ import annotations

import contextlib
import sys
from dataclasses import replace
from typing import Any

from robot_cl_hardware.nodes.running import (
    connect,
    interrupted,
    log,
    offer,
    overrides_of,
    parameter,
    run,
)

# isort: split
import numpy as np
import rclpy

from robot_cl import config
from robot_cl.control import ControlLoop
from robot_cl.control.approach import Follower, approach
from robot_cl.control.physical import check_not_stopped, clock_of
from robot_cl.core import JOINTS, Hold, InputError, Task, WallClock, check_range
from robot_cl.core.matching import ROBOT_MEND, match
from robot_cl_hardware.nodes.runner import open_deployment
from robot_cl_hardware.ros.connection import spinning
from robot_cl_hardware.ros.robot import RosRobot

_MAX_HELD_S = 2.0


def play(robot: RosRobot, episode: Any, speed: float) -> None:
    spec, clock = episode.spec, clock_of(robot, WallClock())
    found = match(replace(spec, cameras=()), robot.spec, "the robot", ROBOT_MEND)
    actions = episode.read("steps/executed")
    if not (sent := np.isfinite(actions).all(axis=1)).any():
        raise InputError(f"Episode {episode.id} has no commands to replay.")
    times, joints = episode.read("steps/time")[sent], episode.seen(JOINTS)[sent]
    actions = actions[sent][:, np.argsort(found.actions)]

    robot.reset(Task(episode.origin.task, episode.labels.instruction), episode.origin.seed or 0)
    approach(
        robot,
        clock,
        dict(zip(spec.joint_names, joints[0].tolist(), strict=True)),
        interrupted.is_set,
    )
    follower = Follower()
    loop = ControlLoop(robot, clock, episode.labels.instruction, teacher=follower)
    moment, held_s, errors = times[0], 0.0, np.zeros(len(found.joints))
    while moment <= times[-1] and not interrupted.is_set():
        seen = loop.sense()
        follower.action = actions[np.searchsorted(times, moment + 1e-6) - 1]
        recorded = [np.interp(moment, times, column) for column in joints.T]
        errors = np.fmax(errors, np.abs(seen.joints[found.joints] - recorded))
        # The recording waits while the robot holds, so that no part of it is skipped.
        if loop.act(seen).hold in (Hold.NONE, Hold.DRY_RUN):
            moment, held_s = moment + speed / robot.spec.rate_hz, 0.0
        elif (held_s := held_s + 1 / robot.spec.rate_hz) > _MAX_HELD_S:
            raise InputError(f"The replay is cut short: {'; '.join(robot.warnings)}.")
        check_not_stopped(robot)
        loop.wait()
    worst = spec.joints[int(errors.argmax())]
    log.info("Replayed. Largest error: %.3f %s, in %s.", errors.max(), worst.unit, worst.name)


def main() -> None:
    node = rclpy.create_node("replay")
    name = parameter(node, "robot", "ros", "A robot config's name or YAML file.")
    workspace = parameter(node, "workspace", "workspace", "The folder that holds the episode.")
    wanted = parameter(node, "episode", "", "The episode's id.")
    speed = parameter(node, "speed", 1.0, "Recorded seconds a second. Speed limits still apply.")
    dry_run = parameter(node, "dry_run", False, "Whether to publish no commands.")
    check_range("speed", speed, 0.01, 4)
    episode = open_deployment(workspace).episode(wanted)
    part = config.compose(overrides_of(node, ["robot"]), robot=name)["robot"]
    with contextlib.closing(connect(part, dry_run, cameras={})) as robot:

        def stop() -> str:
            robot.stop("The stop service was called.")
            return "Stopped."

        offer(node, "~/stop", stop)
        with spinning(node):
            play(robot, episode, speed)


if __name__ == "__main__":
    sys.exit(run("replay", main))
