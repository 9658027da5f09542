"""Scripted teachers, which read the simulator's true state."""

from robot_cl_sim.teacher.humanlike import HumanlikeTeacher
from robot_cl_sim.teacher.scripted import ScriptedTeacher

__all__ = ["HumanlikeTeacher", "ScriptedTeacher"]
