"""Hydra config groups, found as `pkg://robot_cl_configs`."""
