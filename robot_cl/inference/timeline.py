"""Where the dispatcher's events happen: on an event loop, or in a simulation."""

import asyncio
import heapq
import itertools
import math
import time
from collections.abc import Callable
from typing import Protocol

from robot_cl.core import Clock, SimClock, WallClock


class Timeline(Clock, Protocol):
    def call_at(self, moment: float, event: Callable[[], object]) -> None:
        """Schedules an event. Events of one moment happen in the order given."""


class SimulatedTimeline(SimClock):
    """A discrete-event simulation. Sleeping plays the events up to then."""

    def __init__(self) -> None:
        super().__init__()
        self._events: list[tuple[float, int, Callable[[], object]]] = []
        self._numbers = itertools.count()

    def call_at(self, moment: float, event: Callable[[], object]) -> None:
        if moment < math.inf:
            heapq.heappush(self._events, (max(moment, self._now), next(self._numbers), event))

    def sleep_until(self, moment: float) -> None:
        while self._events and self._events[0][0] <= moment:
            self._now, _, event = heapq.heappop(self._events)
            event()
        super().sleep_until(moment)


class LiveTimeline(WallClock):
    """Runs events on an asyncio loop. Only the loop's own thread may add them."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop

    def call_at(self, moment: float, event: Callable[[], object]) -> None:
        if (delay_s := moment - time.monotonic()) <= 0:
            self._loop.call_soon(event)
        else:
            self._loop.call_later(delay_s, event)
