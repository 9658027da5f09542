"""What the user is told when a child process dies."""

import asyncio
import functools
import os
import resource
import signal
import sys

import psutil
import pytest

from robot_cl.core import InputError
from robot_cl.learn.background import BackgroundLearner
from robot_cl.parallel import run_jobs
from robot_cl.studio.job import Job
from robot_cl.workflows import learn
from robot_cl_hardware.nodes.bridge import Bridge


def die(status):
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.raise_signal(-status)
    os._exit(status)


def end_child(start, number):
    """Sends a signal to the process that `start` begins, and returns what `start` did."""
    before = set(psutil.Process().children())
    started = start()
    [child] = set(psutil.Process().children()) - before
    child.send_signal(number)
    return started


@pytest.mark.parametrize(
    ("status", "told"),
    [
        (-signal.SIGSEGV, "was killed by SIGSEGV"),
        (-signal.SIGKILL, "was killed by SIGKILL"),
        (3, "ended with status 3"),
    ],
)
def test_a_dead_worker_gives_its_signal_and_only_sigkill_suggests_memory(status, told):
    with pytest.raises(InputError, match=f"^A worker process {told}") as caught:
        run_jobs([int, functools.partial(die, int(status))], workers=2)
    assert ("memory" in str(caught.value)) == (status == -signal.SIGKILL)
    assert "another" not in str(caught.value)  # Not the one that the pool then killed.


def test_a_job_that_a_worker_cannot_unpickle_gives_the_reason():
    class Unreadable:
        def __reduce__(self):
            return __import__, ("not_installed",)

    with pytest.raises(InputError, match=r"failed \(.*No module named 'not_installed'\)"):
        run_jobs([int, Unreadable()], workers=2)


def test_a_dead_background_learner_gives_its_signal(tmp_path, caplog):
    learner = BackgroundLearner(
        learn, {"workspace": tmp_path}, [], background=True, on_version=print
    )
    end_child(lambda: learner.start("v1"), signal.SIGUSR1)
    learner.wait()
    assert "It was killed by SIGUSR1" in caplog.text


def test_a_dead_studio_job_gives_its_signal():
    async def error():
        changed = asyncio.Event()
        job = end_child(lambda: Job("learn", {}, changed.set), signal.SIGUSR1)
        await changed.wait()
        return job.state["error"]

    assert "Its process was killed by SIGUSR1" in asyncio.run(error())


def test_a_dead_bridge_blames_the_install_only_if_it_exited(tmp_path):
    killed = end_child(lambda: Bridge(sys.executable, str(tmp_path)), signal.SIGUSR1)
    with pytest.raises(InputError, match=r"was killed by SIGUSR1 \([^)]*\)\.$"):
        killed.current()
    with pytest.raises(InputError, match=r"ended with status 1\. It must be .* a full install"):
        Bridge("false", str(tmp_path)).current()
