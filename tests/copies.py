"""Cheap versions, wrong clocks, kills and older records, for tests of copies of a workspace."""

import contextlib
import datetime
import itertools
import os
import signal
import sys
import traceback
import uuid
import warnings

import pytest

from robot_cl.store.files import write_record
from robot_cl.workspace.versions import Version, VersionStore
from support import make_spec

_CHANGES = {"os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.utime", "http.client.send"}


def add_version(workspace, parent=None, weights=None):
    """Stores a version whose weights are only a few bytes, and returns its name."""
    version = Version(
        name="",
        parent=parent,
        created=datetime.datetime.now(datetime.UTC).isoformat(),
        task="task",
        tasks={"task": "do task"},
        episodes=[],
        spec=make_spec(),
        policy="small",
        settings={},
        normalization={},
        method="replay",
        config={"method": {}},
        drift=[],
        fingerprint=uuid.uuid4().hex,
    )
    return VersionStore(workspace).add(version, weights or uuid.uuid4().bytes).name


def promote_new(workspace):
    """Adds a child of the current version, and promotes it as the gate does."""
    current = (store := VersionStore(workspace)).current()
    name = add_version(workspace, current)
    assert store.promote_over(name, current)
    return name


def write_older_history(workspace, *history, **more):
    write_record(workspace / "versions/current.json", {"history": history, **more})


@contextlib.contextmanager
def clock_off_by(minutes):
    class Wrong(datetime.datetime):
        @classmethod
        def now(cls, tz=None):
            return super().now(tz) + datetime.timedelta(minutes=minutes)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(datetime, "datetime", Wrong)
        yield


def killed_at(step, work):
    """Runs `work` in a child that gets SIGKILL before this change to a disk or request to a server.

    Returns whether it got that far.
    """
    steps = itertools.count()

    def count(event, _):
        if event in _CHANGES and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        try:
            sys.addaudithook(count)
            work()
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


def hidden(workspace):
    """Returns what lies about in it, but for the one lock that stays."""
    paths = {*workspace.rglob(".*"), *workspace.glob("staging/*")}
    return sorted(path for path in paths if path.name != ".lock")
