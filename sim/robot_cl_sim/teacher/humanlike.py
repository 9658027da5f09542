"""A scripted teacher with the faults of a person at a leader arm."""

import math
from dataclasses import dataclass

import numpy as np

from robot_cl.core import Floats, Guidance, Observation, Proposal, Robot, Task
from robot_cl.core.settings import Fraction, checked
from robot_cl_sim.teacher.planner import GripperConfig, SkillPlanner
from robot_cl_sim.teacher.skills import Move

_MOVE_S = 0.1
"""The time in which a skill means its move to be made."""
_REACTION_S = 0.15
"""The time constant with which the hand takes up a new velocity."""
_AIM_NOISE_S = 0.6
"""How long an error of aim persists."""
_AIM_NOISE_STD = np.array([0.004, 0.004, 0.004, 0.03])
"""Its standard deviation in x, y, z (metres) and yaw (radians)."""
_MAX_LEAD_RAD = 0.05
"""How far a command may lead a joint that something is blocking."""
_PAUSES_PER_S = 0.12


@checked("teacher")
@dataclass(kw_only=True, eq=False)
class HumanlikeTeacher(GripperConfig):
    """Demonstrates slowly and unsteadily. Its labels are the actions that it executed.

    Each episode draws a style: a speed, a sideways curve, an arch over the table and a twist of the
    wrist. It waits before starting, before and after working the jaws, and at random.

    Args:
        regrasp_share: The share of episodes in which it lets go of its first grasp, backs off and
            grasps again.
    """

    regrasp_share: Fraction = 0.3

    slowness = 3
    """The factor by which a task's time limit is extended for this teacher."""

    def reset(self, robot: Robot, task: Task, seed: int) -> None:
        self._planner = SkillPlanner(robot, task, self)
        self._period = 1 / robot.spec.rate_hz
        rng = self._rng = np.random.default_rng([seed, 3])
        self._speed = rng.uniform(0.17, 0.23)  # Of the skills' own speed.
        self._jaw_s = rng.uniform(0.4, 0.7)
        self._wait_s = rng.uniform(1.0, 2.0)
        self._will_regrasp = rng.random() < self.regrasp_share
        self._retreat_s = 0.0
        self._retreat: Floats = np.zeros(4)
        self._new_approach()
        self._leader: Floats | None = None
        self._velocity: Floats = np.zeros(len(robot.spec.joints))
        self._aim_noise: Floats = np.zeros(4)
        self._opening, self._closing = 1.0, False

    def guide(self, observation: Observation, proposal: Proposal | None) -> Guidance:
        move, period = self._planner.next_move(observation), self._period
        if self._rng.random() < _PAUSES_PER_S * period:
            self._wait_s = max(self._wait_s, self._rng.uniform(0.3, 1.0))

        step: Floats = np.zeros(4)
        effort = 0.0
        if self._wait_s > 0:
            self._wait_s -= period
        elif self._retreat_s > 0:
            self._retreat_s -= period
            step, effort = self._retreat, float(self._opening > 0.6)
            self._move_jaws()
        else:
            self._decide_jaws(move)
            step, effort = self._aim(move), self._move_jaws()

        hand, joints = self._planner.hand, observation.joints
        goal = self._planner.targets(hand.position + step[:3], hand.yaw + step[3], self._opening)
        wanted = effort * self._speed * (goal - joints) / _MOVE_S
        self._velocity += (wanted - self._velocity) * (1 - math.exp(-period / _REACTION_S))
        leader = (joints if self._leader is None else self._leader) + self._velocity * period
        self._leader = action = leader.clip(joints - _MAX_LEAD_RAD, joints + _MAX_LEAD_RAD)
        action[hand.gripper] = goal[hand.gripper]
        return Guidance(action, action)

    def _new_approach(self) -> None:
        self._curve_rad = self._rng.uniform(-0.6, 0.6)
        self._arch = self._rng.uniform(0, 0.5)
        self._twist_rad = self._rng.uniform(-0.12, 0.12)

    def _aim(self, move: Move) -> Floats:
        """Returns the skill's step in x, y, z and yaw, bent by its style and its unsteadiness."""
        hand = self._planner.hand
        x, y, z = move.position - hand.position
        travel = math.hypot(x, y)
        far = min(travel / 0.028, 1) ** 2  # A person's path straightens as the goal comes near.
        cosine, sine = math.cos(far * self._curve_rad), math.sin(far * self._curve_rad)
        turn = move.yaw - hand.yaw + self._twist_rad
        step = [cosine * x - sine * y, sine * x + cosine * y, z + far * self._arch * travel, turn]

        kept = math.exp(-self._period / _AIM_NOISE_S)
        self._aim_noise = kept * self._aim_noise + math.sqrt(1 - kept**2) * self._rng.normal(size=4)
        scale = 0.3 if move.delicate else 1.0
        aim: Floats = np.array(step) + self._aim_noise * _AIM_NOISE_STD * scale
        return aim

    def _decide_jaws(self, move: Move) -> None:
        world = self._planner.world
        if self._closing and self._opening > 0:
            return  # A squeeze, once begun, is finished before its result is judged.
        if self._closing and self._will_regrasp and any(map(world.grasped, world.objects)):
            self._will_regrasp = self._closing = False
            self._retreat_s = self._jaw_s + self._rng.uniform(0.2, 0.5)
            self._retreat = np.array([*self._rng.uniform(-0.008, 0.008, 2), 0.02, 0])
        elif move.closed != self._closing and (self._closing or self._opening > 0.8):
            self._closing = move.closed
            self._wait_s = self._rng.uniform(0.1, 0.5)

    def _move_jaws(self) -> float:
        """Moves the jaws one tick, and returns how much of its speed the hand keeps meanwhile."""
        if self._wait_s > 0:
            return 0.0
        before = self._opening
        change = self._period / self._jaw_s
        self._opening = min(max(before + (-change if self._closing else change), 0), 1)
        if before > 0 and self._opening == 0:
            self._wait_s = self._rng.uniform(0.1, 0.6)
            self._new_approach()
        return 1.0 if self._opening == before else 0.2
