"""A bad cable between two network namespaces, for tests and benchmarks. It needs root."""

from __future__ import annotations

import collections
import contextlib
import fcntl
import os
import random
import select
import socket
import struct
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from emulators.network import bring_up

NEAR, FAR = "10.77.0.1", "10.77.0.2"

_NAMESPACE = Path("/proc/thread-self/ns/net")
_MAKE_TUNNEL, _TUNNEL_WITHOUT_HEADERS = 0x400454CA, 0x1001
_SET_ADDRESS, _SET_PEER = 0x8916, 0x8918


class EmulatedCable:
    """Moves this thread into a new namespace, and relays IP packets between it and a second.

    Whole packets are delayed and lost, so TCP reacts as it would on a real link.

    Attributes:
        round_trip_s: Half of it is added each way.
        loss: The chance of losing each packet. 1 is a partition.
    """

    def __init__(self, seed: int = 0) -> None:
        self.round_trip_s = self.loss = 0.0
        self._chance, self._closed = random.Random(seed), threading.Event()
        with contextlib.ExitStack() as stack:
            stack.callback(os.setns, stack.enter_context(_NAMESPACE.open()).fileno())
            self._far, far_end = _new_end(stack, FAR, NEAR)
            self._near, near_end = _new_end(stack, NEAR, FAR)
            relay = threading.Thread(target=self._relay, args=(near_end, far_end), daemon=True)
            relay.start()
            stack.callback(relay.join)
            stack.callback(self._closed.set)
            self.close = stack.pop_all().close

    @contextlib.contextmanager
    def far_side(self) -> Iterator[None]:
        """Sockets, threads and processes that are made within stay on that side."""
        os.setns(self._far)
        try:
            yield
        finally:
            os.setns(self._near)

    def _relay(self, *ends: int) -> None:
        in_flight = collections.deque[tuple[float, int, bytes]]()
        while not self._closed.is_set():
            wait_s = in_flight[0][0] - time.monotonic() if in_flight else 0.05
            for end in select.select(ends, [], [], max(wait_s, 0))[0]:
                packet, due = os.read(end, 65536), time.monotonic() + self.round_trip_s / 2
                if self._chance.random() >= self.loss:
                    in_flight.append((due, ends[end == ends[0]], packet))
            while in_flight and in_flight[0][0] <= time.monotonic():
                os.write(*in_flight.popleft()[1:])


def _new_end(stack: contextlib.ExitStack, address: str, peer: str) -> tuple[int, int]:
    """Enters a new namespace. Returns it and its tunnel, as file descriptors."""
    os.unshare(os.CLONE_NEWNET)
    namespace = stack.enter_context(_NAMESPACE.open()).fileno()
    stack.callback(os.close, tunnel := os.open("/dev/net/tun", os.O_RDWR))
    fcntl.ioctl(tunnel, _MAKE_TUNNEL, struct.pack("16sH22x", b"cable", _TUNNEL_WITHOUT_HEADERS))
    with socket.socket() as control:
        for request, host in ((_SET_ADDRESS, address), (_SET_PEER, peer)):
            packed = struct.pack("16sH2x4s16x", b"cable", socket.AF_INET, socket.inet_aton(host))
            fcntl.ioctl(control, request, packed)
    bring_up(b"lo")
    bring_up(b"cable")
    return namespace, tunnel
