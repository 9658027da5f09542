"""A MuJoCo robot, tasks written in YAML, and teachers: scripted or teleoperated."""

import importlib
from typing import TYPE_CHECKING, Any

from robot_cl_sim.catalog import TaskCatalog
from robot_cl_sim.gl import import_mujoco

if TYPE_CHECKING:
    from robot_cl_sim.cartesian.teacher import CartesianTeacher
    from robot_cl_sim.external.gym_robot import GymRobot
    from robot_cl_sim.external.metaworld import MetaWorldRobot, MetaWorldTeacher
    from robot_cl_sim.robot import SimRobot
    from robot_cl_sim.teacher.humanlike import HumanlikeTeacher
    from robot_cl_sim.teacher.scripted import ScriptedTeacher

__all__ = [
    "CartesianTeacher",
    "GymRobot",
    "HumanlikeTeacher",
    "MetaWorldRobot",
    "MetaWorldTeacher",
    "ScriptedTeacher",
    "SimRobot",
    "TaskCatalog",
]

# Loaded on first use, so that reading tasks needs neither MuJoCo nor OpenGL.
_LAZY = {
    "CartesianTeacher": "cartesian.teacher",
    "GymRobot": "external.gym_robot",
    "MetaWorldRobot": "external.metaworld",
    "MetaWorldTeacher": "external.metaworld",
    "HumanlikeTeacher": "teacher.humanlike",
    "ScriptedTeacher": "teacher.scripted",
    "SimRobot": "robot",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import_mujoco()
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
