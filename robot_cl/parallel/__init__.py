"""Runs work in other processes: many jobs in a pool, or one verb in a child process."""

from robot_cl.parallel.child import ChildProcess as ChildProcess
from robot_cl.parallel.pool import Workers as Workers
from robot_cl.parallel.pool import core_count as core_count
from robot_cl.parallel.pool import run_jobs as run_jobs
