"""Chooses a skill from a task's goal, and turns poses of the hand into joint targets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from robot_cl.core import Floats, InputError, Observation, Robot, Task
from robot_cl.core.settings import between
from robot_cl_sim.robot import SimRobot
from robot_cl_sim.task import Predicate, SimTask
from robot_cl_sim.teacher import skills
from robot_cl_sim.teacher.hand import Hand


@dataclass(kw_only=True, eq=False)
class GripperConfig:
    """The settings by which every scripted teacher finds and works the gripper.

    Args:
        grasp_site: The MJCF site between the open jaws.
        gripper: The name of the joint that opens the jaws.
        gripper_open: Its position when open. None: as at the arm's home.
        gripper_closed: Its position when closed. None: its lower limit.
    """

    grasp_site: str = "grasp"
    gripper: str = "gripper"
    gripper_open: Annotated[float, between(-1000, 1000)] | None = None
    gripper_closed: Annotated[float, between(-1000, 1000)] | None = None


class SkillPlanner:
    """Works through one episode's goal in order. Its moves depend on the state alone."""

    def __init__(self, robot: Robot, task: Task, grip: GripperConfig) -> None:
        if not isinstance(robot, SimRobot) or not isinstance(task, SimTask) or not task.simulated:
            raise InputError(
                f"The scripted teacher needs the simulated robot and a task with a goal, so it "
                f"cannot demonstrate {task.name} here. Give the task objects and a goal, or "
                "choose another robot= and teacher=."
            )
        self._robot, self._grip = robot, grip
        self._goals = _supports_first(task.goal)
        if missing := {n for goal in task.goal for n in goal.objects} - robot.world.objects.keys():
            raise InputError(f"{task.name} needs {', '.join(missing)}, which this scene lacks.")
        self._attach()

    def next_move(self, observation: Observation) -> skills.Move:
        if self._robot.world is not self.world:  # Another episode's snapshot was restored.
            self._attach()
        world, hand, opening = self.world, self.hand, self.opening(observation)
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

    def opening(self, observation: Observation) -> float:
        """Returns the gripper's opening, from 0 (closed) to 1 (open)."""
        position = observation.joints[self.hand.gripper]
        return float((position - self._closed) / (self._open - self._closed))

    def targets(self, position: Floats, yaw: float, opening: float) -> Floats:
        """Returns the servo targets for a pose of the hand."""
        hand = self.hand
        targets = np.empty(len(hand.joints) + 1)
        targets[hand.joints] = hand.solve(position, yaw)
        targets[hand.gripper] = opening * self._open + (1 - opening) * self._closed
        return targets

    def _attach(self) -> None:
        arm, grip = self._robot.arm, self._grip
        self.world = self._robot.world
        self.hand = Hand(arm, self.world, grip.grasp_site, grip.gripper)
        joint = self.hand.gripper
        opened = arm.home[joint] if grip.gripper_open is None else grip.gripper_open
        closed = arm.dimensions[joint].low if grip.gripper_closed is None else grip.gripper_closed
        if closed is None or abs(opened - closed) < 1e-6:
            raise InputError(
                f"{arm.path} does not tell the open gripper from the closed one. Add a keyframe "
                "named home with it open, or set teacher.gripper_open and teacher.gripper_closed."
            )
        self._open, self._closed = float(opened), closed


def _supports_first(goals: Sequence[Predicate]) -> list[Predicate]:
    """Keeps the order, except that supports are moved first, and lifts and grasps come last."""
    left, ordered = sorted(goals, key=lambda goal: len(goal.objects) == 1), []
    while left:
        unmoved = {goal.objects[0] for goal in left}
        ready = next((goal for goal in left if unmoved.isdisjoint(goal.objects[1:])), left[0])
        left.remove(ready)
        ordered.append(ready)
    return ordered
