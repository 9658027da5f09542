"""The one control loop, with its chunk buffer, safety and in-process chunk sources."""

from robot_cl.control.loop import ControlLoop
from robot_cl.control.sources import MatchedPolicy, SimulatedSource, ThreadedSource

__all__ = ["ControlLoop", "MatchedPolicy", "SimulatedSource", "ThreadedSource"]
