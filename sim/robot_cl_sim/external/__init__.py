"""Gymnasium and Meta-World environments as robots."""

from robot_cl_sim.external.gym_robot import GymRobot
from robot_cl_sim.external.metaworld import MetaWorldRobot, MetaWorldTeacher

__all__ = ["GymRobot", "MetaWorldRobot", "MetaWorldTeacher"]
