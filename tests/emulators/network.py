"""Keeps a test's or a benchmark's DDS traffic away from any real robot."""

from __future__ import annotations

import contextlib
import fcntl
import os
import socket
import struct
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

_SET_FLAGS, _UP_AND_RUNNING = 0x8914, 0x41


def bring_up(interface: bytes) -> None:
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_FLAGS, struct.pack("16sH22x", interface, _UP_AND_RUNNING))


@contextlib.contextmanager
def private_network() -> Iterator[None]:
    """Moves this thread, and all that it starts, into a network namespace with only loopback.

    Without the right to make one, discovery still keeps to this machine and an unusual domain.
    """
    domain = str(30 + os.getpid() % 60)
    settings = {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_STATIC_PEERS": ""}
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, settings, ROS_DOMAIN_ID=domain))
        with contextlib.suppress(PermissionError):
            before = stack.enter_context(Path("/proc/thread-self/ns/net").open())
            os.unshare(os.CLONE_NEWNET)
            stack.callback(os.setns, before.fileno())
            bring_up(b"lo")
            # As on a robot. LOCALHOST would also force shared memory on Fast DDS.
            os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "SUBNET"
        yield
