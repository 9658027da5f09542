"""The inputs and outputs of a scheduler. Times are seconds on the scheduler's clock."""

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
    """The value, cost and latency of one model on one back end."""

    benefit: float
    cost: float
    time_s: float
    """A conservative estimate of the latency, including the network's usual delay."""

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
    """One inference request, as a scheduler sees it."""

    robot: str
    """The client, among which the edge's time is shared fairly."""
    model: str
    arrival: float
    deadline: float
    lifetime_s: float | None = None
    """How long after `arrival` the action chunk ends. Until then a late answer has some value, and
    a robot that is refused asks again. Without a lifetime, a late answer is worthless."""
    shorter_s: Mapping[str, float] = field(default_factory=dict)
    """The lifetime on those back ends whose chunks are shorter."""

    def lifetime_on(self, backend: Backend) -> float | None:
        return self.shorter_s.get(backend.name, self.lifetime_s)

    @property
    def expiry(self) -> float:
        return self.deadline if self.lifetime_s is None else self.arrival + self.lifetime_s


class Order(NamedTuple):
    """A scheduler's order: one of `RUNS`, "probe" or "drop". "queue" and "migrate" are logged."""

    action: str
    backend: Backend | None
    jobs: tuple[Job, ...]
    reason: str
    time: float


class Outcome(enum.Enum):
    ANSWERED = enum.auto()
    DECLINED = enum.auto()
    LOST = enum.auto()


class Scheduler(abc.ABC):
    """Assigns jobs to back ends. It receives all events of one moment, and then decides.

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
    def finish(self, order: Order, outcomes: Sequence[Outcome]) -> None:
        """Records the outcome of each job of a run, or that a probe came back."""

    def decide(self) -> list[Order]:
        """Returns the orders to execute now."""
        self._decide(self._clock.now())
        orders, self._orders = self._orders, []
        return orders

    @abc.abstractmethod
    def _decide(self, now: float) -> None: ...

    def _order(self, action: str, backend: Backend | None, reason: str, *jobs: Job) -> None:
        self._orders.append(Order(action, backend, jobs, reason, self._clock.now()))
