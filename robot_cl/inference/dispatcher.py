"""Executes a scheduler's orders. The same code runs live and in simulation."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from robot_cl.core import Chunk, Decision
from robot_cl.inference.scheduling.jobs import RUNS, Job, Order, Outcome, Scheduler
from robot_cl.inference.timeline import Timeline

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)


class Answer(NamedTuple):
    """A back end's reply to one job: a chunk, or the reason why there is none."""

    outcome: Outcome
    chunk: Chunk | None = None
    reason: str = ""
    decisions: Sequence[Decision] = ()
    """The server's own decisions, timed from when it got the request."""


class Link(Protocol[T_contra]):
    """The connection to a back end. Its methods return at once, and call back on the timeline."""

    def run(
        self, work: Sequence[tuple[Job, T_contra]], done: Callable[[Sequence[Answer]], None]
    ) -> None: ...

    def probe(self, heard: Callable[[], None]) -> None:
        """Pings the back end. `heard` is never called if the ping is lost."""


@dataclass(eq=False)
class Ticket(Generic[T]):
    """A submitted job with its payload. `done` is called once, unless it is withdrawn."""

    job: Job
    payload: T
    done: Callable[[Answer], None]
    log: Callable[[Decision], None] = lambda decision: None
    number: int = 0
    """The request's number in the log of decisions."""
    cause: str = field(default="", init=False)


class Dispatcher(Generic[T]):
    """Joins a scheduler to the links of its back ends.

    Attributes:
        spent: The cost of all runs so far, by back end, whether or not their answers were used.
    """

    def __init__(
        self, scheduler: Scheduler, links: Mapping[str, Link[T]], timeline: Timeline
    ) -> None:
        self.spent = dict.fromkeys(links, 0.0)
        self.runs = Counter[str]()
        self._scheduler, self._links, self._timeline = scheduler, links, timeline
        self._tickets: dict[Job, Ticket[T]] = {}
        self._wakes: set[float] = set()
        self._deciding = False

    @property
    def open_tickets(self) -> int:
        return len(self._tickets)

    def submit(self, ticket: Ticket[T]) -> None:
        self._tickets[ticket.job] = ticket
        self._scheduler.submit(ticket.job)
        self._decide_soon()

    def withdraw(self, ticket: Ticket[T]) -> None:
        if self._tickets.pop(ticket.job, None) is not None:
            self._scheduler.withdraw(ticket.job)

    def _decide_soon(self) -> None:
        """Decides after all other events of this moment, so that requests are compared."""
        if not self._deciding:
            self._deciding = True
            self._timeline.call_at(-math.inf, self._decide)

    def _wake(self, moment: float) -> None:
        self._wakes.discard(moment)
        self._decide_soon()

    def _decide(self) -> None:
        self._deciding = False
        for order in self._scheduler.decide():
            self._execute(order)
        if (moment := self._scheduler.wake_at) < math.inf and moment not in self._wakes:
            self._wakes.add(moment)
            self._timeline.call_at(moment, functools.partial(self._wake, moment))

    def _execute(self, order: Order) -> None:
        name = order.backend.name if order.backend else ""
        if order.action == "probe":
            return self._links[name].probe(lambda: self._finish(order, ()))
        # A log entry may name a job that was withdrawn since. A run never does.
        tickets = [self._tickets[job] for job in order.jobs if job in self._tickets]
        cost = 0.0
        if order.action in RUNS:
            assert order.backend is not None
            cost = order.backend.offers[order.jobs[0].model].cost
            self.spent[name] += cost * len(tickets)
            self.runs[name] += len(tickets)
            work = [(ticket.job, ticket.payload) for ticket in tickets]
            self._links[name].run(work, functools.partial(self._finish, order))
        for ticket in tickets:
            ticket.log(Decision(order.time, ticket.number, order.action, name, order.reason, cost))
            if order.action == "drop":
                del self._tickets[ticket.job]
                reason = f"{order.reason} ({ticket.cause})" if ticket.cause else order.reason
                ticket.done(Answer(Outcome.DECLINED, reason=reason))

    def _finish(self, order: Order, answers: Sequence[Answer]) -> None:
        assert order.backend is not None
        answers = [_checked(answer) for answer in answers]
        self._scheduler.finish(order, [answer.outcome for answer in answers])
        self._decide_soon()
        name, now = order.backend.name, self._timeline.now()
        for job, answer in zip(order.jobs, answers, strict=True):
            if (ticket := self._tickets.get(job)) is None:
                continue
            for theirs in answer.decisions:
                moment, backend = order.time + theirs.time, f"{name}/{theirs.backend}"
                ticket.log(theirs._replace(time=moment, request=ticket.number, backend=backend))
            if _has_expired(job, answer, now):
                reason = f"its chunk had ended by the time it came, {_timing(job, now)}"
                ticket.log(Decision(now, ticket.number, "fail", name, reason))
                self._tickets.pop(job).done(Answer(Outcome.DECLINED, reason=f"{name}: {reason}"))
            elif answer.outcome is Outcome.ANSWERED:
                by = f"by {answer.chunk.version} " if answer.chunk and answer.chunk.version else ""
                reason = by + _timing(job, now)
                ticket.log(Decision(now, ticket.number, "answer", name, reason))
                self._tickets.pop(job).done(answer)
            else:
                ticket.cause = answer.reason
                ticket.log(Decision(now, ticket.number, "fail", name, answer.reason))


def _checked(answer: Answer) -> Answer:
    if answer.chunk is None or np.isfinite(answer.chunk.actions).all():
        return answer
    return Answer(Outcome.DECLINED, None, "its actions are not finite", answer.decisions)


def _has_expired(job: Job, answer: Answer, now: float) -> bool:
    """Whether the chunk has ended. A client that gives no lifetime waits for any chunk."""
    if (chunk := answer.chunk) is None or job.lifetime_s is None:
        return False
    return now - job.arrival >= chunk.end - chunk.start


def _timing(job: Job, now: float) -> str:
    spare_ms = 1000 * (job.deadline - now)
    verdict = f"{spare_ms:.0f} ms to spare" if spare_ms >= 0 else f"{-spare_ms:.0f} ms late"
    return f"after {1000 * (now - job.arrival):.0f} ms, {verdict}"
