"""Chooses a skill from a task's goal and turns it into joint targets."""

import numpy as np

from robot_cl.core import Floats, Guidance, InputError, Observation, Robot, Task, check_range
from robot_cl_sim.robot import SimRobot
from robot_cl_sim.teacher import skills
from robot_cl_sim.teacher.hand import Hand
from robot_cl_sim.world import World


class ScriptedTeacher:
    """Works through a simulated task's goal in order. It remembers nothing between ticks.

    It executes a noisy action and offers the clean one to imitate, so that its demonstrations
    show how to recover.

    Args:
        noise_rad: Each episode draws its joint noise's standard deviation from 0 up to this.
        grasp_site: The MJCF site between the open jaws.
        gripper: The name of the joint that opens the jaws.
        gripper_open: Its position when open. None: as at the arm's home.
        gripper_closed: Its position when closed. None: its lower limit.
    """

    def __init__(
        self,
        *,
        noise_rad: float = 0.03,
        grasp_site: str = "grasp",
        gripper: str = "gripper",
        gripper_open: float | None = None,
        gripper_closed: float | None = None,
    ) -> None:
        check_range("teacher.noise_rad", noise_rad, 0, 1)
        for key, value in (("gripper_open", gripper_open), ("gripper_closed", gripper_closed)):
            check_range(f"teacher.{key}", 0 if value is None else value, -1000, 1000)
        self._noise_rad = noise_rad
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
        self._attach(robot.world)
        self._rng = np.random.default_rng([seed, 2])
        self._sigma = self._rng.uniform(0, self._noise_rad)

    def guide(self, observation: Observation, proposed: Floats | None) -> Guidance:
        if self._robot.world is not self._world:  # Another episode's snapshot was restored.
            self._attach(self._robot.world)
        hand = self._hand
        opening = (observation.joints[hand.gripper] - self._closed) / (self._open - self._closed)
        move = self._next_move(opening)
        target = np.empty(len(observation.joints))
        target[hand.joints] = hand.solve(move.position, move.yaw)
        target[hand.gripper] = self._closed if move.closed else self._open
        action = target.copy()
        sigma = self._sigma * (0.25 if move.delicate else 1.0)
        action[hand.joints] += self._rng.normal(0, sigma, len(hand.joints))
        return Guidance(action, target)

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
        goal = next(
            (goal for goal in world.task.goal if not world.holds(goal)), world.task.goal[-1]
        )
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
