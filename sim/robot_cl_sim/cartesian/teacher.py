"""The teacher behind a keyboard, a gamepad or a web page."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from robot_cl.core import (
    Actor,
    Chunk,
    Controls,
    Floats,
    Guidance,
    InputError,
    Observation,
    Proposal,
    Robot,
    Task,
)
from robot_cl.core.abilities import HasArm
from robot_cl.core.settings import between, checked
from robot_cl_sim.arm import Arm
from robot_cl_sim.cartesian.chain import Chain
from robot_cl_sim.cartesian.description import describe_motion
from robot_cl_sim.cartesian.jaws import Jaws
from robot_cl_sim.cartesian.joint_map import JointMap
from robot_cl_sim.cartesian.key_ramp import KeyRamp
from robot_cl_sim.cartesian.models import load_model
from robot_cl_sim.cartesian.steering import Steering

_MAX_JOINT_SPEED = 2.0
"""In rad/s. Near the edge of its reach the hand slows down rather than have a joint whip round."""


@checked("teacher")
@dataclass(kw_only=True, eq=False)
class CartesianTeacher:
    """A `Teacher` and `Teleoperator` that moves the hand as `controls.motion()` says.

    It knows a robot only by its spec and observations, so a real one will do as well.

    Args:
        arm: "so101", or the path of an MJCF or a URDF. None: a simulator's own, or else "so101".
        hand: The site or body between the jaws. None: the site `grasp`, or else the only site.
        prefix: What the robot puts before the model's joint names, as `left_` for one of a pair.
        gripper: The joint that opens the jaws, if there is one.
        gripper_open: Its position when open. None: the limit further from closed.
        gripper_closed: Its position when closed. None: its lower limit.
        speed: The hand's full speed in m/s.
        turn_speed: Its full speed of turning in rad/s.
        floor_m: The hand is not lowered below this height above the base.
        leash_m: How far the command may lead the measured hand along each axis.
    """

    controls: Controls
    arm: str | None = None
    hand: str | None = None
    prefix: str = ""
    gripper: str | None = "gripper"
    gripper_open: Annotated[float, between(-1000, 1000)] | None = None
    gripper_closed: Annotated[float, between(-1000, 1000)] | None = None
    speed: Annotated[float, between(0.005, 1)] = 0.12
    turn_speed: Annotated[float, between(0.05, 5)] = 1.0
    floor_m: Annotated[float, between(-10, 10)] = 0.012
    leash_m: Annotated[float, between(0.005, 0.5)] = 0.025

    is_led = True
    slowness = 15

    def __post_init__(self) -> None:
        if not callable(getattr(self.controls, "motion", None)):
            raise InputError(
                "This teacher has no controls. Use teacher=keyboard or teacher=gamepad; "
                "teacher=browser works only in `robot-cl studio`."
            )
        self.prefix = str(self.prefix or "")
        self._ramp = KeyRamp(self.speed, self.turn_speed)
        self._robot: Robot | None = None
        self._command: Floats | None = None
        """The last command in the robot's presented units, so that it repeats exactly."""
        self._time = -np.inf

    def reset(self, robot: Robot, task: Task, seed: int) -> None:
        if robot is not self._robot:
            self._connect(robot)
        self._start_from(None)

    def engage(self, observation: Observation, command: Floats) -> None:
        self._start_from(np.array(command, dtype=np.float64))

    def guide(self, observation: Observation, proposal: Proposal | None) -> Guidance:
        motion, measured = self.controls.motion(), self._joint_map.measured(observation)
        elapsed_s = min(max(observation.time - self._time, 0.0), self._period)
        self._time = observation.time
        if motion is None or not np.isfinite(measured).all():
            self._ramp.reset()
            return Guidance(None, None, Actor.HOLD)
        if self._command is None:
            self._command = self._joint_map.shown(measured)
        if (step := self._ramp.advance(motion, elapsed_s)).any():
            self._command = self._moved(self._command, measured, step)
        return Guidance(self._command, self._command)

    def describe(self, observation: Observation, plan: Chunk) -> str:
        """Returns a sentence such as "3 cm ahead, 4 cm down; closes the jaws"."""
        rows = np.vstack(
            [self._joint_map.measured(observation), self._joint_map.native(plan.actions)]
        )
        if len(rows) < 2 or not np.isfinite(rows).all():
            return "has no valid actions"
        start, end = (self._chain.pose(row[self._columns]).position for row in rows[[0, -1]])
        return describe_motion(end - start, [self._jaws.closure(row) for row in rows if self._jaws])

    def _moved(self, command: Floats, measured: Floats, step: Floats) -> Floats:
        before, arm = self._joint_map.native(command), self._columns
        after = before.copy()
        yaw, pitch, grip = step[3:].tolist()
        after[arm] = self._steering.step(before[arm], measured[arm], step[:3], yaw, pitch)
        if self._jaws and grip:
            after[self._jaws.column] = self._jaws.step(before, measured, grip)
        return np.where(after == before, command, self._joint_map.shown(after))

    def _start_from(self, command: Floats | None) -> None:
        self._command = command
        self._ramp.reset()
        self._steering.reset()

    def _connect(self, robot: Robot) -> None:
        own = robot.arm if isinstance(robot, HasArm) else None
        arm = str(self.arm or (own.path if isinstance(own, Arm) else "so101"))
        joint_map = self._joint_map = JointMap(robot)
        chain = self._chain = Chain(load_model(arm), self.hand)
        hint = (
            f"The model {arm} has it. Give this robot's own MJCF or URDF as teacher.arm, "
            "or what its names start with as teacher.prefix."
        )
        columns = self._columns = [
            joint_map.column(self.prefix + name, hint, unit)
            for name, unit in zip(chain.names, chain.units, strict=True)
        ]
        self._jaws = None
        if self.gripper is not None:
            name = f"{self.prefix}{self.gripper}"
            self._jaws = Jaws.of(joint_map, name, self.gripper_open, self.gripper_closed)
        self._period = 1 / robot.spec.rate_hz
        self._steering = Steering(
            chain,
            low=np.maximum(chain.low, joint_map.low[columns]),
            high=np.minimum(chain.high, joint_map.high[columns]),
            max_step=np.minimum(joint_map.max_speed[columns], _MAX_JOINT_SPEED) * self._period,
            floor_m=self.floor_m,
            leash_m=self.leash_m,
        )
        self._robot = robot
