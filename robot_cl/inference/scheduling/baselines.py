"""The baselines of Raj et al.'s DEMS: one edge, one cloud, and fixed guesses of their times."""

import bisect
import collections
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from robot_cl.core import Clock, InputError, unknown_name
from robot_cl.inference.scheduling.jobs import Backend, Job, Offer, Order, Outcome, Scheduler

_NO_OFFER = Offer(0, 0, math.inf)


@dataclass(eq=False)
class Entry:
    job: Job
    due: float
    edge: Offer
    cloud: Offer


RANKINGS: dict[str, Callable[[Entry], float]] = {
    "deadline": lambda entry: entry.due,
    "relative_deadline": lambda entry: round(entry.due - entry.job.arrival, 6),
    "arrival": lambda entry: entry.job.arrival,
    "shortest": lambda entry: entry.edge.time_s,
    "utility_per_second": lambda entry: -entry.edge.utility / entry.edge.time_s,
}
"""Sort keys for the edge's queue. What the authors' code calls EDF is `relative_deadline`."""


class TwoQueues(Scheduler):
    """Runs the head of each queue, or drops it for free if it would be late."""

    needs_edge = needs_cloud = True

    def __init__(self, backends: Sequence[Backend], clock: Clock, ranking: str = "deadline"):
        super().__init__(backends, clock)
        if ranking not in RANKINGS:
            raise unknown_name("ranking", ranking, RANKINGS)
        self._rank = RANKINGS[ranking]
        self._edge = _only(backends, is_cloud=False) if self.needs_edge else None
        self._cloud = _only(backends, is_cloud=True) if self.needs_cloud else None
        self._edge_queue: list[Entry] = []
        self._cloud_queue = collections.deque[Entry]()
        self._entries: dict[Job, Entry] = {}
        self._edge_busy_until: float | None = None
        self._cloud_busy = 0

    def submit(self, job: Job) -> None:
        edge, cloud = (
            backend.offers.get(job.model, _NO_OFFER) if backend else _NO_OFFER
            for backend in (self._edge, self._cloud)
        )
        due, least_s = job.deadline, min(edge.time_s, cloud.time_s)
        if job.lifetime_s is not None and due - job.arrival <= 1.1 * least_s:
            # A robot whose action queue is almost empty would otherwise never be served again.
            due = min(job.arrival + max(job.lifetime_s / 2, 2 * least_s), job.expiry)
        self._entries[job] = entry = Entry(job, due, edge, cloud)
        self._admit(entry, self._clock.now())

    def withdraw(self, job: Job) -> None:
        entry = self._entries.pop(job, None)
        for queue in (self._edge_queue, self._cloud_queue):
            if entry is not None and entry in queue:
                queue.remove(entry)

    def finish(self, order: Order, outcomes: Sequence[Outcome]) -> None:
        if order.backend is self._edge:
            self._edge_busy_until = None
        else:
            self._cloud_busy -= 1
        if (entry := self._entries.get(order.jobs[0])) is None:
            return
        if outcomes[0] is Outcome.ANSWERED:
            self._end(entry, on_time=self._clock.now() <= entry.due)
        else:
            self._drop(entry, "the back end gave no answer")

    def _admit(self, entry: Entry, now: float) -> None:
        raise NotImplementedError

    def _decide(self, now: float) -> None:
        while self._edge_busy_until is None and self._edge_queue:
            entry = self._edge_queue.pop(0)
            if now + entry.edge.time_s > entry.due:
                self._drop(entry, "the edge would finish it late")
            else:
                self._run_on_edge(entry, "start", "first in the queue", now)
        while self._cloud and self._cloud_queue and self._cloud_busy < self._cloud.workers:
            entry = self._cloud_queue.popleft()
            if now + entry.cloud.time_s > entry.due:
                self._drop(entry, "the cloud would finish it late")
            else:
                self._cloud_busy += 1
                self._order("start", self._cloud, "first in the queue", entry.job)

    def _run_on_edge(self, entry: Entry, action: str, reason: str, now: float) -> None:
        self._edge_busy_until = now + entry.edge.time_s
        self._order(action, self._edge, reason, entry.job)

    def _position_of(self, entry: Entry) -> int:
        return bisect.bisect_right(self._edge_queue, self._rank(entry), key=self._rank)

    def _edge_finish(self, entry: Entry, position: int, now: float) -> float:
        ahead_s = sum([each.edge.time_s for each in self._edge_queue[:position]])
        return max(now, self._edge_busy_until or now) + ahead_s + entry.edge.time_s

    def _queue_on_edge(self, entry: Entry, position: int) -> None:
        self._edge_queue.insert(position, entry)
        self._order("queue", self._edge, f"place {position + 1} in the queue", entry.job)

    def _offer_to_cloud(self, entry: Entry, now: float) -> None:
        if entry.cloud.utility <= 0:
            self._drop(entry, "the cloud costs more than it is worth")
        elif now + entry.cloud.time_s > entry.due:
            self._drop(entry, "the cloud would finish it late")
        else:
            self._cloud_queue.append(entry)

    def _drop(self, entry: Entry, reason: str) -> None:
        self._order("drop", None, reason, entry.job)
        self._end(entry, on_time=False)

    def _end(self, entry: Entry, on_time: bool) -> None:
        del self._entries[entry.job]


class EdgeOnly(TwoQueues):
    needs_cloud = False

    def _admit(self, entry: Entry, now: float) -> None:
        self._queue_on_edge(entry, self._position_of(entry))


class CloudOnly(TwoQueues):
    needs_edge = False

    def _admit(self, entry: Entry, now: float) -> None:
        self._offer_to_cloud(entry, now)


class EdgeAndCloud(TwoQueues):
    """E+C: the edge if the job would be on time there, whatever that does to others."""

    def _admit(self, entry: Entry, now: float) -> None:
        position = self._position_of(entry)
        if self._edge_finish(entry, position, now) < entry.due:
            self._queue_on_edge(entry, position)
        else:
            self._offer_to_cloud(entry, now)


def _only(backends: Sequence[Backend], is_cloud: bool) -> Backend:
    found = [backend for backend in backends if backend.is_cloud == is_cloud]
    if len(found) != 1:
        raise InputError(
            f"This scheduler needs one back end with `place: {'cloud' if is_cloud else 'edge'}`, "
            f"not {len(found)}. The default scheduler takes any number."
        )
    return found[0]
