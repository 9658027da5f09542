"""Moves an arm's hand as a person's controls say, by inverse kinematics."""

from robot_cl_sim.cartesian.teacher import CartesianTeacher

__all__ = ["CartesianTeacher"]
