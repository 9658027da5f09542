"""The scripted teacher, which reads the simulator's true state."""

from robot_cl_sim.teacher.scripted import ScriptedTeacher

__all__ = ["ScriptedTeacher"]
