"""Specs, values, protocols and clocks: all that a robot, policy or teacher needs to plug in."""

from robot_cl.core.clock import Clock, SimClock, WallClock
from robot_cl.core.errors import InputError, check_count, check_name, check_range, unknown_name
from robot_cl.core.precautions import Precautions
from robot_cl.core.protocols import ChunkSource, Judge, Physical, Policy, Restorable, Robot, Teacher
from robot_cl.core.spec import JOINTS, ActionSpec, Camera, Dimension, Signal, Spec
from robot_cl.core.values import (
    Actor,
    Batch,
    Chunk,
    Encoding,
    Floats,
    Guidance,
    Hold,
    Image,
    Observation,
    Proposal,
    Request,
    Step,
    Task,
)

__all__ = [
    "JOINTS",
    "ActionSpec",
    "Actor",
    "Batch",
    "Camera",
    "Chunk",
    "ChunkSource",
    "Clock",
    "Dimension",
    "Encoding",
    "Floats",
    "Guidance",
    "Hold",
    "Image",
    "InputError",
    "Judge",
    "Observation",
    "Physical",
    "Policy",
    "Precautions",
    "Proposal",
    "Request",
    "Restorable",
    "Robot",
    "Signal",
    "SimClock",
    "Spec",
    "Step",
    "Task",
    "Teacher",
    "WallClock",
    "check_count",
    "check_name",
    "check_range",
    "unknown_name",
]
