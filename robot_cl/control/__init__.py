"""The one control loop, with its chunk buffer, safety and in-process chunk sources."""

from robot_cl.control.loop import ControlLoop
from robot_cl.control.matched import MatchedPolicy
from robot_cl.control.sources import SimulatedSource, ThreadedSource

__all__ = ["ControlLoop", "MatchedPolicy", "SimulatedSource", "ThreadedSource"]
