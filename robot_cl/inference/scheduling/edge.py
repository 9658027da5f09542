"""The default scheduler's plan for an edge."""

import bisect
import heapq
import itertools
import math
import operator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from robot_cl.inference.scheduling.backend_state import BackendState
from robot_cl.inference.scheduling.jobs import Backend, Job
from robot_cl.inference.scheduling.quotas import AdmissionPrice

INSTANT_S = 1e-4

_SHARE_WITH_CLOUD, _SHARE_WITHOUT_CLOUD = 0.125, 0.35
"""The fraction of a chunk's lifetime in which an edge must answer, with and without a cloud as the
alternative. Success falls with the age of actions long before the action queue runs empty."""
_NEW_BID_WEIGHT = 0.9
"""The weight of a new bid that has another option, because planned jobs have waited already."""
_MAX_CANDIDATES = 3
_FINISH_BY, _TIME, _DENSITY, _DECAY = range(4)


class Bid(NamedTuple):
    """A job's claim on an edge."""

    finish_by: float
    number: int
    time_s: float
    """The job's time on the edge, including its share of a batch's overhead."""
    density: float
    """What the edge gains over the job's next best option, per second of the edge's time."""
    decay: float
    """How fast the density falls, per second, as the job's observation ages."""
    job: Job


class Edge(BackendState):
    """Keeps a plan in which every job is on time, by Moore and Hodgson's rule with densities.

    Attributes:
        plan: The admitted bids, sorted by `finish_by`.
        waiting: The bids of jobs that wait, but are in no plan.
    """

    def __init__(self, backend: Backend, now: float) -> None:
        super().__init__(backend, now)
        self.plan: list[Bid] = []
        self.waiting: dict[Job, Bid] = {}
        self._price, self._numbers = AdmissionPrice(now), itertools.count()
        self._checked_start = -math.inf
        self._table: NDArray[np.float64] = np.empty((4, 64))
        """The plan's numbers, so that a long one is checked as quickly as a short one."""

    def bid(self, job: Job, gain: float, has_cloud: bool, now: float) -> Bid:
        """Makes a job's bid and adds it to `waiting`. `gain` is its utility over the best cloud."""
        latency, batch = self.latency[job.model], self.backend.batch
        time_s = latency.median * latency.batch_factor(batch) / batch
        cautious_s = latency.quantile(0.9)
        finish_by, density, decay = job.deadline, gain / time_s, 0.0
        if (lifetime_s := job.lifetime_on(self.backend)) is None:
            self._price.record(density, time_s, now)
        else:
            share = _SHARE_WITH_CLOUD if has_cloud else _SHARE_WITHOUT_CLOUD
            finish_by = min(finish_by, job.arrival + share * lifetime_s)
            # Where that is out of reach, an idle edge still takes it. So does a busy one after its
            # present run, if there is no other way.
            soonest = now + self.link.excess_s(now) + cautious_s + INSTANT_S
            wait_s = 0 if has_cloud else cautious_s * latency.batch_factor(batch)
            finish_by = max(finish_by, soonest + wait_s)
            if not has_cloud:
                decay = self.backend.offers[job.model].utility / time_s / lifetime_s
        finish_by -= cautious_s - time_s
        self.waiting[job] = Bid(finish_by, next(self._numbers), time_s, density, decay, job)
        return self.waiting[job]

    def admit(self, bid: Bid, now: float, at_any_price: bool = False) -> list[Bid] | None:
        """Adds a bid to the plan and returns the evicted bids, or None if they are worth more."""
        # Robots pay no price: one that is refused comes back, which would count as more demand.
        is_free = at_any_price or bid.job.lifetime_s is not None
        start, price = self._start(now), 0.0 if is_free else self._price.min_density
        if start + bid.time_s > bid.finish_by or bid.density < price:
            return None
        index, self._checked_start = self._insert(bid), min(self._checked_start, start)
        own = self._table[_DENSITY, index]
        self._table[_DENSITY, index] *= 1 if bid.decay else _NEW_BID_WEIGHT
        evicted = self._to_evict(start, now, index)
        self._table[_DENSITY, index] = own
        lost = sum([(self.plan[k].density - price) * self.plan[k].time_s for k in evicted])
        if index in evicted or (len(evicted) > 1 and lost > (bid.density - price) * bid.time_s):
            self._pop(index)
            return None
        return [self._pop(k) for k in sorted(evicted, reverse=True)]

    def repair(self, now: float) -> list[Bid]:
        """Evicts and returns the bids that no longer fit, as after a run that took too long."""
        start = self._start(now)
        evicted = self._to_evict(start, now) if self.plan and start > self._checked_start else []
        self._checked_start = start
        return [self._pop(k) for k in sorted(evicted, reverse=True)]

    def candidates(self, now: float) -> list[Bid]:
        """Returns the best few waiting bids that could still be on time."""
        start = self._start(now)
        fitting = [bid for bid in self.waiting.values() if start + bid.time_s <= bid.finish_by]
        # With a long plan, only the best bid is tried. The others wait for their own reviews.
        count = _MAX_CANDIDATES if len(self.plan) <= _MAX_CANDIDATES else 1
        return heapq.nlargest(count, fitting, key=operator.attrgetter("density"))

    def next_batch(self, now: float) -> list[Bid]:
        """Returns the first bid, and as many more of its model as leave it on time."""
        batch = [first := self.plan[0]]
        latency = self.latency[first.job.model]
        for bid in self.plan[1 : 4 * self.backend.batch] if self.backend.batch > 1 else ():
            took_s = first.time_s + latency.median * latency.growth * len(batch)
            if len(batch) == self.backend.batch or now + took_s > first.finish_by:
                break
            if bid.job.model == first.job.model:
                batch.append(bid)
        return batch

    def raise_density(self, bid: Bid, density: float) -> Bid:
        index = bisect.bisect_left(self.plan, bid[:2])
        self.plan[index] = raised = bid._replace(density=max(density, bid.density))
        self._table[_DENSITY, index] += raised.density - bid.density
        return raised

    def remove(self, bid: Bid) -> None:
        self._pop(bisect.bisect_left(self.plan, bid[:2]))

    def _insert(self, bid: Bid) -> int:
        index, size = bisect.bisect(self.plan, bid), len(self.plan)
        if size == self._table.shape[1]:
            self._table = np.hstack([self._table, self._table])
        self._table[:, index + 1 : size + 1] = self._table[:, index:size]
        density = bid.density + bid.decay * bid.job.arrival
        self._table[:, index] = bid.finish_by, bid.time_s, density, bid.decay
        self.plan.insert(index, bid)
        return index

    def _pop(self, index: int) -> Bid:
        size = len(self.plan)
        self._table[:, index : size - 1] = self._table[:, index + 1 : size]
        return self.plan.pop(index)

    def _start(self, now: float) -> float:
        free_at = now
        for order, excess_s in self.running.items():
            latency = self.latency[order.jobs[0].model]
            end = order.time + excess_s + latency.median * latency.batch_factor(len(order.jobs))
            free_at = end if end > now else now + (now - end) / 2  # Overdue work tends to go on.
        return free_at + self.link.excess_s(now)

    def _to_evict(self, start: float, now: float, until: int = -1) -> list[int]:
        """Returns the indices to evict so that every job is on time.

        While a job is late, the least dense job up to it is evicted. It stops at `until`.
        """
        table, evicted = self._table[:, : len(self.plan)], list[int]()
        if start == math.inf:
            return list(range(len(self.plan)))
        latest = table[_FINISH_BY] - table[_TIME].cumsum()
        densities = None
        while latest[late := int((latest < start).argmax())] < start and until not in evicted:
            if densities is None:
                densities = table[_DENSITY] - table[_DECAY] * now
            hopeless = start + table[_TIME, late] > table[_FINISH_BY, late]
            worst = late if hopeless else int(densities[: late + 1].argmin())
            evicted.append(worst)
            latest[worst:] += table[_TIME, worst]
            latest[worst] = densities[worst] = math.inf
        return evicted
