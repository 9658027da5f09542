"""Runs work in other processes: many jobs in a pool, or one verb in a child process."""

from robot_cl.parallel.child import ChildProcess
from robot_cl.parallel.pool import Workers, core_count, run_jobs

__all__ = ["ChildProcess", "Workers", "core_count", "run_jobs"]
