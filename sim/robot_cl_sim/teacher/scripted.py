"""Chooses a skill from a task's goal and turns it into joint targets."""

from collections.abc import Sequence

import numpy as np

from robot_cl.core import (
    Floats,
    Guidance,
    InputError,
    Observation,
    Proposal,
    Robot,
    Task,
    check_range,
)
from robot_cl_sim.robot import SimRobot
from robot_cl_sim.task import Predicate
from robot_cl_sim.teacher import skills
from robot_cl_sim.teacher.hand import Hand
from robot_cl_sim.world import World


class ScriptedTeacher:
    """Works through a simulated task's goal in order. Its advice depends on the state alone.

    It executes a disturbed action and offers the clean one to imitate, so that its demonstrations
    show how to recover.

    Args:
        noise_rad: Each episode draws its joint noise's standard deviation from 0 up to this.
        fumble_share: The share of episodes with one fumble: for a moment the hand drifts away with
            its jaws the wrong way, as after a missed grasp or a drop.
        grasp_site: The MJCF site between the open jaws.
        gripper: The name of the joint that opens the jaws.
        gripper_open: Its position when open. None: as at the arm's home.
        gripper_closed: Its position when closed. None: its lower limit.
    """

    def __init__(
        self,
        *,
        noise_rad: float = 0.03,
        fumble_share: float = 0.5,
        grasp_site: str = "grasp",
        gripper: str = "gripper",
        gripper_open: float | None = None,
        gripper_closed: float | None = None,
    ) -> None:
        check_range("teacher.noise_rad", noise_rad, 0, 1)
        check_range("teacher.fumble_share", fumble_share, 0, 1)
        for key, value in (("gripper_open", gripper_open), ("gripper_closed", gripper_closed)):
            check_range(f"teacher.{key}", 0 if value is None else value, -1000, 1000)
        self._noise_rad = noise_rad
        self._fumble_share = fumble_share
        self._grasp_site = grasp_site
        self._gripper = gripper
        self._travel = gripper_open, gripper_closed

    def reset(self, robot: Robot, task: Task, seed: int) -> None:
        if not isinstance(robot, SimRobot) or not task.simulated:
            raise InputError(
                f"The scripted teacher needs the simulated robot and a task with a goal, so it "
                f"cannot demonstrate {task.name} here. Give the task objects and a goal, or "
                "choose another robot= and teacher=."
            )
        self._robot = robot
        self._goals = _supports_first(robot.world.task.goal)
        self._attach(robot.world)
        self._rng = np.random.default_rng([seed, 2])
        self._sigma = self._rng.uniform(0, self._noise_rad)
        fumbles = self._rng.random() < self._fumble_share
        start = self._rng.uniform(0.3, 1.3) if fumbles else np.inf
        self._fumble_s = start, start + self._rng.uniform(0.2, 0.5)
        self._drift = np.array([*self._rng.uniform(-0.02, 0.02, 2), 0.012])
        self._fumble_closed: bool | None = None
        self._start_time = np.inf

    def guide(self, observation: Observation, proposal: Proposal | None) -> Guidance:
        if self._robot.world is not self._world:  # Another episode's snapshot was restored.
            self._attach(self._robot.world)
        hand = self._hand
        opening = (observation.joints[hand.gripper] - self._closed) / (self._open - self._closed)
        move = self._next_move(opening)
        target = self._targets(move)

        self._start_time = min(self._start_time, observation.time)
        start, end = self._fumble_s
        if start <= observation.time - self._start_time < end:
            if self._fumble_closed is None:
                self._fumble_closed = not any(map(self._world.grasped, self._world.objects))
            drifting = skills.Move(hand.position + self._drift, hand.yaw, self._fumble_closed)
            return Guidance(self._targets(drifting), target)
        action = target.copy()
        sigma = self._sigma * (0.25 if move.delicate else 1.0)
        action[hand.joints] += self._rng.normal(0, sigma, len(hand.joints))
        return Guidance(action, target)

    def _targets(self, move: skills.Move) -> Floats:
        hand = self._hand
        targets = np.empty(len(hand.joints) + 1)
        targets[hand.joints] = hand.solve(move.position, move.yaw)
        targets[hand.gripper] = self._closed if move.closed else self._open
        return targets

    def _attach(self, world: World) -> None:
        arm = self._robot.arm
        self._world = world
        self._hand = Hand(arm, world, self._grasp_site, self._gripper)
        given_open, given_closed = self._travel
        opened = arm.home[self._hand.gripper] if given_open is None else given_open
        closed = arm.dimensions[self._hand.gripper].low if given_closed is None else given_closed
        if closed is None or abs(opened - closed) < 1e-6:
            raise InputError(
                f"{arm.path} does not tell the open gripper from the closed one. Add a keyframe "
                "named home with it open, or set teacher.gripper_open and teacher.gripper_closed."
            )
        self._open, self._closed = float(opened), closed

    def _next_move(self, opening: float) -> skills.Move:
        world, hand = self._world, self._hand
        goal = next((goal for goal in self._goals if not world.holds(goal)), self._goals[-1])
        name = goal.objects[0]
        for other in world.objects.values():
            if other.movable and other.name != name and world.grasped(other.name):
                return skills.withdraw(world, hand, other.name, opening)
        pushing = any(rule.objects == (name,) for rule in world.task.avoid)
        if goal.name == "inside" and pushing:
            return skills.push(world, hand, name, goal.objects[1])
        if world.grasped(name):
            if len(goal.objects) == 1:
                return skills.lift(world, hand, name)
            return skills.place(world, hand, name, goal.objects[1])
        if len(goal.objects) == 2 and world.placed(name, goal.objects[1], gap_m=0.015):
            return skills.withdraw(world, hand, name, opening)
        return skills.pick(world, hand, name, opening)


def _supports_first(goals: Sequence[Predicate]) -> list[Predicate]:
    """Keeps the given order, but moves an object before stacking on it, and holds one last."""
    left, ordered = sorted(goals, key=lambda goal: len(goal.objects) == 1), []
    while left:
        unmoved = {goal.objects[0] for goal in left}
        ready = next((goal for goal in left if unmoved.isdisjoint(goal.objects[1:])), left[0])
        left.remove(ready)
        ordered.append(ready)
    return ordered
