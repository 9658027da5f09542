"""Executes a stored episode's commands again, and measures how far the robot diverges from it."""

import contextlib
import logging
import math
from dataclasses import dataclass

import numpy as np

from robot_cl.config import Config
from robot_cl.control.physical import check_not_stopped, clock_of
from robot_cl.core import SimClock, WallClock
from robot_cl.core.abilities import calibration_of, simulator_of
from robot_cl.rollout.branching import scene_note, scene_of
from robot_cl.rollout.episode import closing
from robot_cl.rollout.operator import check_may_start_alone
from robot_cl.rollout.playback import Errors, Playback
from robot_cl.rollout.recording import terminal_operator
from robot_cl.rollout.robots import is_simulator
from robot_cl.store import Episode
from robot_cl.workspace.calibrations import check_calibration
from robot_cl.workspace.workspace import Workspace

_EXACT_TOLERANCE, _PHYSICAL_TOLERANCE = 1e-6, 0.1
# LeRobot's -100..100 and its gripper's percent are taken to span half a turn.
_RAD_PER = {"rad": 1.0, "deg": math.pi / 180, "legacy_deg": math.pi / 180}
_RAD_PER |= {"normalized": math.pi / 200, "percent": math.pi / 100, "fraction": math.pi}
_RAD_PER |= {"m": 5.0, "mm": 0.005}  # A length counts as an angle at the end of a 20 cm arm.
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Divergence:
    """The first step at which a joint or an object was further off than the tolerance."""

    step: int
    name: str
    error: float
    unit: str


@dataclass(frozen=True, kw_only=True)
class Reexecution:
    max_joint_error: float | None = None
    """In radians. It is None if the episode was not executed."""
    max_object_error: float | None = None
    """In metres. It is None if the simulator's state was not stored."""
    diverged: Divergence | None = None


def reexecute(
    workspace: Workspace,
    episode: Episode,
    robot_config: Config,
    *,
    speed: float,
    tolerance: float | None,
    unattended: bool,
) -> Reexecution:
    """Sends an episode's commands to a robot. `tolerance` is in radians."""
    task = scene_of(workspace, episode)
    # A simulator starts at the recorded time, so that every tick falls on the very same float.
    clock = SimClock(episode.read("steps/time")[0]) if is_simulator(robot_config) else WallClock()
    with contextlib.ExitStack() as stack:
        robot = closing(stack, robot_config(clock=clock))
        check_calibration(workspace.path, calibration_of(robot))
        robot_clock = clock_of(robot, clock)
        playback = Playback(episode, robot, robot_clock, speed)
        check_not_stopped(robot)
        if operator := terminal_operator(robot, robot_clock):
            operator.expect(task)
            operator.prepare(scene_note(episode))
        elif not unattended:
            check_may_start_alone(robot)
        robot.reset(task, episode.origin.seed or 0)
        errors = playback.play(operator.cancelled) if operator else playback.play()
        if operator and operator.cancelled():
            _log.warning("The replay was ended early, so its errors cover only a part of it.")
    if tolerance is None:
        tolerance = _EXACT_TOLERANCE if playback.exact and speed == 1 else _PHYSICAL_TOLERANCE
    result = _measure(episode, errors, tolerance)
    if result.diverged and playback.exact:
        then, now = episode.origin.simulator, simulator_of(robot)
        if then != now:
            _log.warning("The episode was recorded with %s, and this is %s.", then, now)
        recorded = episode.origin.robot_settings
        if other := {k: v for k, v in recorded.items() if robot_config.settings.get(k) != v}:
            _log.warning("The episode was recorded with other robot settings: %s", other)
    return result


def _measure(episode: Episode, errors: Errors, tolerance: float) -> Reexecution:
    joints = episode.spec.joints
    columns = [(joint.name, joint.unit) for joint in joints] + [(n, "m") for n in errors.objects]
    in_units = np.nan_to_num(np.column_stack([errors.joints, *errors.objects.values()]))
    radians = in_units * [_RAD_PER.get(unit, 1.0) for _, unit in columns]
    steps, diverged = np.flatnonzero((radians > tolerance).any(axis=1)), None
    if len(steps):
        step, column = int(steps[0]), int(radians[steps[0]].argmax())
        name, unit = columns[column]
        diverged = Divergence(step, name, float(in_units[step, column]), unit)
    return Reexecution(
        max_joint_error=float(radians[:, : len(joints)].max()),
        max_object_error=float(in_units[:, len(joints) :].max()) if errors.objects else None,
        diverged=diverged,
    )
