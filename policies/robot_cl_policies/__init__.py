"""Policies that robot-cl can train."""

from robot_cl_policies.small import SmallPolicy

__all__ = ["SmallPolicy"]
