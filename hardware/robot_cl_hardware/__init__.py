"""Physical robots and leader arms, through ROS 2 or LeRobot's drivers; keyboards and gamepads."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from robot_cl_hardware.controls.gamepad import Gamepad
    from robot_cl_hardware.controls.keyboard import Keyboard
    from robot_cl_hardware.devices.leader import LeRobotLeader
    from robot_cl_hardware.devices.robot import LeRobotRobot
    from robot_cl_hardware.ros.leader import RosLeader
    from robot_cl_hardware.ros.robot import RosRobot

__all__ = ["Gamepad", "Keyboard", "LeRobotLeader", "LeRobotRobot", "RosLeader", "RosRobot"]

# Loaded on first use, as a machine may have only one of ROS 2 and LeRobot.
_LAZY = {
    "Gamepad": "controls.gamepad",
    "Keyboard": "controls.keyboard",
    "LeRobotLeader": "devices.leader",
    "LeRobotRobot": "devices.robot",
    "RosLeader": "ros.leader",
    "RosRobot": "ros.robot",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
