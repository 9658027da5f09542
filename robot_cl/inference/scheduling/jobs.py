"""What schedulers are told and what they order. Times are seconds on the scheduler's clock."""

from __future__ import annotations

import abc
import enum
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from robot_cl.core import Clock

POLICY = "policy"
"""The one model that a robot's requests name."""
RUNS = ("start", "steal", "hedge")
"""The actions that hand jobs to a back end."""


@dataclass(frozen=True)
class Offer:
    """What a back end's answer for one model is worth, and what it takes."""

    benefit: float
    cost: float
    time_s: float
    """A cautious guess, with the network's usual delay."""

    @property
    def utility(self) -> float:
        return self.benefit - self.cost


@dataclass(frozen=True, eq=False)
class Backend:
    """An edge runs one batch at a time. A cloud runs `workers` jobs side by side."""

    name: str
    offers: Mapping[str, Offer]
    is_cloud: bool = False
    workers: int = 1
    batch: int = 1
    is_remote: bool = False


@dataclass(frozen=True, eq=False)
class Job:
    robot: str
    """Who shares the edge with whom."""
    model: str
    arrival: float
    deadline: float
    lifetime_s: float | None = None
    """For a chunk: how long after `arrival` it ends. Till then, a late one is still of some use,
    and a robot that is refused asks again. Any other job is worthless past its deadline."""
    shorter_s: Mapping[str, float] = field(default_factory=dict)
    """The lifetime on those back ends whose chunks are not so long."""

    def lifetime_on(self, backend: Backend) -> float | None:
        return self.shorter_s.get(backend.name, self.lifetime_s)

    @property
    def expiry(self) -> float:
        return self.deadline if self.lifetime_s is None else self.arrival + self.lifetime_s


class Order(NamedTuple):
    """One of `RUNS`, or "probe", "drop", or the mere notes "queue" and "migrate"."""

    action: str
    backend: Backend | None
    jobs: tuple[Job, ...]
    reason: str
    time: float


class Ending(enum.Enum):
    ANSWERED = enum.auto()
    DECLINED = enum.auto()
    LOST = enum.auto()


class Scheduler(abc.ABC):
    """Is told of all that happened at one moment, and then decides.

    Every job ends exactly once: answered, dropped or withdrawn.

    Attributes:
        wake_at: When to call `decide` again, if nothing happens before.
    """

    def __init__(self, backends: Sequence[Backend], clock: Clock) -> None:
        self.backends = tuple(backends)
        self.wake_at = math.inf
        self._clock = clock
        self._orders: list[Order] = []

    @abc.abstractmethod
    def submit(self, job: Job) -> None: ...

    @abc.abstractmethod
    def withdraw(self, job: Job) -> None:
        """Forgets a job. If it is running, `finish` is still due."""

    @abc.abstractmethod
    def finish(self, order: Order, endings: Sequence[Ending]) -> None:
        """Takes how each job of a run ended, or that a probe came back."""

    def decide(self) -> list[Order]:
        self._decide(self._clock.now())
        orders, self._orders = self._orders, []
        return orders

    @abc.abstractmethod
    def _decide(self, now: float) -> None: ...

    def _order(self, action: str, backend: Backend | None, reason: str, *jobs: Job) -> None:
        self._orders.append(Order(action, backend, jobs, reason, self._clock.now()))
