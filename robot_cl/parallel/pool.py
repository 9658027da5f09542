"""Spreads jobs over the machine's cores, or a cluster."""

import concurrent.futures
import logging
import os
import re
import signal
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from robot_cl.core import InputError, check_count
from robot_cl.core.processes import how_it_ended
from robot_cl.progress import show_log

# Each process gets one thread, because the processes already fill every core.
_WORKER_ENV = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# Otherwise loky takes the growth from importing torch for a leak, and restarts the worker.
_WORKER_ENV["LOKY_MAX_MEMORY_LEAK_SIZE"] = "1e15"
_IDLE_S = 120
_GRACE_S = 10

_in_job = False


class Cluster(Protocol):
    """Runs jobs on other machines."""

    def run[T](
        self, jobs: Sequence[Callable[[], T]], on_done: Callable[[T], object]
    ) -> list[T]: ...


Workers = int | Cluster | None
"""A number of local processes, a cluster, or None for a process on every core."""


def core_count(workers: int | None = None) -> int:
    """Returns `workers`, or if that is None, the number of cores that this process may use."""
    if workers is not None:
        check_count("workers", workers, 1, 1024)
        return workers
    import loky

    return int(loky.cpu_count())


def run_jobs[T](
    jobs: Sequence[Callable[[], T]],
    workers: Workers = None,
    on_done: Callable[[T], object] = lambda result: None,
) -> list[T]:
    """Returns each job's result, in order. Workers stay warm between calls.

    loky, unlike multiprocessing, does not need the caller's script to guard its `__main__`.
    """
    if workers is not None and not isinstance(workers, int | float | str):
        return workers.run(jobs, on_done)
    workers = min(core_count(workers), len(jobs))
    if workers <= 1:
        results = []
        for job in jobs:
            results.append(job())
            on_done(results[-1])
        return results

    import loky

    level = logging.getLogger("robot_cl").getEffectiveLevel()
    executor = loky.get_reusable_executor(
        workers, timeout=_IDLE_S, initializer=_start_worker, initargs=(level,), env=_WORKER_ENV
    )
    folder = Path.cwd()
    futures: list[concurrent.futures.Future[T]] = []
    running: set[concurrent.futures.Future[T]] = set()
    try:
        # Jobs are handed over only as workers fall free, so that none starts after a Ctrl-C.
        while running or len(futures) < len(jobs):
            for job in jobs[len(futures) : len(futures) + workers - len(running)]:
                futures.append(executor.submit(_run_job, job, folder))
                running.add(futures[-1])
            done, running = concurrent.futures.wait(running, return_when="FIRST_COMPLETED")
            for future in done:
                on_done(future.result())
    except concurrent.futures.BrokenExecutor as error:
        raise InputError(f"A worker process {_ending(error)}. Try again with workers=1.") from error
    except BaseException:
        concurrent.futures.wait(running, timeout=_GRACE_S)  # Lets them save what they have.
        executor.shutdown(kill_workers=True)
        raise
    return [future.result() for future in futures]


def _ending(error: concurrent.futures.BrokenExecutor) -> str:
    """Says how workers ended. loky gives that only in its message, as `{SIGSEGV(-11)}`."""
    if statuses := re.findall(r"[A-Z\d]+\((-?\d+)\)", str(error)):
        return ", and another ".join(how_it_ended(int(s)) for s in dict.fromkeys(statuses))
    if error.__cause__:  # A job or its result could not be unpickled.
        last_line = str(error.__cause__).strip('"\n').rpartition("\n")[2]
        return f"failed ({last_line})"
    return "died"


def _start_worker(log_level: int) -> None:
    show_log(log_level)
    signal.signal(signal.SIGINT, _interrupt_job)
    threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()


def _run_job[T](job: Callable[[], T], folder: Path) -> T:
    global _in_job
    os.chdir(folder)
    _in_job = True
    try:
        return job()
    finally:
        _in_job = False


def _interrupt_job(*_: object) -> None:
    """Handles Ctrl-C, which reaches every worker. An idle worker leaves it to its parent."""
    if _in_job:
        raise KeyboardInterrupt


def _exit_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)
