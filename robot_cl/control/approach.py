"""Takes a robot slowly to a pose, under the same safety as any episode."""

from collections.abc import Callable, Mapping

import numpy as np

from robot_cl.control.loop import ControlLoop
from robot_cl.control.physical import check_not_stopped
from robot_cl.core import (
    Clock,
    Floats,
    Guidance,
    Hold,
    InputError,
    Observation,
    Physical,
    Precautions,
    Proposal,
    Robot,
    Task,
    unknown_name,
)

_SETTLE_S = 0.3
_MAX_HELD_S = 2.0


class Follower:
    """A teacher that executes whatever `action` is set to. None holds."""

    def __init__(self) -> None:
        self.action: Floats | None = None

    def reset(self, robot: Robot, task: Task, seed: int) -> None:
        self.action = None

    def guide(self, observation: Observation, proposal: Proposal | None) -> Guidance:
        return Guidance(self.action, None)


def approach(
    robot: Robot,
    clock: Clock,
    pose: Mapping[str, float],
    cancelled: Callable[[], bool] = lambda: False,
) -> None:
    """Moves the named joints in a straight line, the furthest at the robot's ramp speed.

    Raises:
        InputError: If the robot is stopped, or its sensors fail on the way.
    """
    precautions = robot.precautions if isinstance(robot, Physical) else Precautions()
    if not pose or precautions.dry_run:
        return
    spec, follower = robot.spec, Follower()
    loop = ControlLoop(robot, clock, "", teacher=follower)
    assert spec.action is not None  # Or the loop would have refused it.
    if spec.action.mode != "absolute" or not set(spec.action_names) <= set(spec.joint_names):
        raise InputError(
            "Going to a pose needs a robot whose actions are its joints' positions. Remove its "
            "home, and move it there by hand."
        )
    if unknown := pose.keys() - set(spec.action_names):
        raise unknown_name("joint", unknown.pop(), spec.action_names)
    columns = [spec.joint_names.index(name) for name in spec.action_names]
    speeds = np.array([value.max_speed or 1.0 for value in spec.action.dimensions])
    start: Floats | None = None
    moved_s = held_s = 0.0
    try:
        while not cancelled():
            observation = loop.sense()
            if start is None or moved_s == 0:
                start = observation.joints[columns]
                gap = np.array(
                    [pose.get(n, at) - at for n, at in zip(spec.action_names, start, strict=True)]
                )
                duration_s = max(float((np.abs(gap) / speeds).max()) / precautions.ramp, 1e-9)
            follower.action = start + gap * min(moved_s / duration_s, 1)
            if (hold := loop.act(observation).hold) == Hold.NONE:
                moved_s += 1 / spec.rate_hz
            else:
                held_s += 1 / spec.rate_hz
            check_not_stopped(robot)
            if held_s > _MAX_HELD_S:
                cause = hold.name.lower().replace("_", " ")
                raise InputError(f"The robot could not go to its start: {cause}. Check its cables.")
            if moved_s >= duration_s + _SETTLE_S:
                return
            loop.wait()
    finally:
        loop.stop()


def go_home(robot: Robot, clock: Clock, cancelled: Callable[[], bool] = lambda: False) -> None:
    if isinstance(robot, Physical):
        approach(robot, clock, robot.precautions.home, cancelled)
