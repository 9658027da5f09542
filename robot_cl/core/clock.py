"""Time, passed in so that the same loop runs live or faster than life."""

import time
from typing import Protocol


class Clock(Protocol):
    """Monotonic seconds from an arbitrary origin."""

    def now(self) -> float: ...

    def sleep_until(self, moment: float) -> None:
        """Returns once `now() >= moment`."""


class WallClock:
    """Real time."""

    def now(self) -> float:
        return time.monotonic()

    def sleep_until(self, moment: float) -> None:
        while (remaining := moment - time.monotonic()) > 0:
            time.sleep(remaining)


class SimClock:
    """Time that passes only when someone sleeps, and then instantly."""

    def __init__(self, start: float = 0.0) -> None:
        self._now = start

    def now(self) -> float:
        return self._now

    def sleep_until(self, moment: float) -> None:
        self._now = max(self._now, moment)


class TickClock:
    """Real time that stands still between sleeps.

    A simulator then observes and acts at one and the same moment, so that its replay is exact.
    """

    def __init__(self) -> None:
        self._now = time.monotonic()

    def now(self) -> float:
        return self._now

    def sleep_until(self, moment: float) -> None:
        WallClock().sleep_until(moment)
        self._now = time.monotonic()
