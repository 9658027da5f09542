"""The default scheduler's plan for an edge."""

from __future__ import annotations

import bisect
import heapq
import itertools
import math
import operator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from robot_cl.inference.scheduling.allowances import Price
from robot_cl.inference.scheduling.jobs import Backend, Job
from robot_cl.inference.scheduling.places import Place

INSTANT_S = 1e-4

_HASTE, _PATIENCE = 0.125, 0.35
"""The share of its lifetime in which an edge must make a chunk: if a cloud could, and otherwise.
Success falls with the age of actions long before a robot starves."""
_INCUMBENCY = 0.9
"""A newcomer that has another option counts for this much, as the others have waited already."""
_RECALLS = 3
_FINISH_BY, _TIME, _DENSITY, _FADE = range(4)


class Bid(NamedTuple):
    """A job's claim on an edge."""

    finish_by: float
    number: int
    time_s: float
    """With its share of a batch's overhead."""
    density: float
    """What the edge gains over the job's next best option, per second of the edge's time."""
    fade: float
    """How fast the density falls, per second, as the job's observation ages."""
    job: Job


class Edge(Place):
    """Keeps a plan in which every job is on time, by Moore and Hodgson's rule with densities.

    Attributes:
        plan: By `finish_by`.
        bench: The bids of jobs that wait, but are in no plan.
    """

    def __init__(self, backend: Backend, now: float) -> None:
        super().__init__(backend, now)
        self.plan: list[Bid] = []
        self.bench: dict[Job, Bid] = {}
        self._price, self._numbers = Price(now), itertools.count()
        self._checked_start = -math.inf
        self._table: NDArray[np.float64] = np.empty((4, 64))
        """The plan's numbers, so that a long one is checked as quickly as a short one."""

    def bid(self, job: Job, gain: float, has_cloud: bool, now: float) -> Bid:
        """Puts the job on the bench."""
        latency, batch = self.latency[job.model], self.backend.batch
        time_s, cautious_s = latency.median * latency.stretch(batch) / batch, latency.quantile(0.9)
        finish_by, density, fade = job.deadline, gain / time_s, 0.0
        if (lifetime_s := job.lifetime_on(self.backend)) is None:
            self._price.note(density, time_s, now)
        else:
            share = _HASTE if has_cloud else _PATIENCE
            finish_by = min(finish_by, job.arrival + share * lifetime_s)
            # Where that is out of reach, an idle edge still takes it. So does a busy one after its
            # present run, if there is no other way.
            soonest = now + self.link.excess_s(now) + cautious_s + INSTANT_S
            wait_s = 0 if has_cloud else cautious_s * latency.stretch(batch)
            finish_by = max(finish_by, soonest + wait_s)
            fade = (
                0.0 if has_cloud else self.backend.offers[job.model].utility / time_s / lifetime_s
            )
        finish_by -= cautious_s - time_s
        self.bench[job] = Bid(finish_by, next(self._numbers), time_s, density, fade, job)
        return self.bench[job]

    def admit(self, bid: Bid, now: float, at_any_price: bool = False) -> list[Bid] | None:
        """Plans the bid, and returns those that made way. Returns None if they are worth more."""
        # Robots pay no price: one that is refused comes back, which would count as more demand.
        is_free = at_any_price or bid.job.lifetime_s is not None
        start, price = self._start(now), 0.0 if is_free else self._price.least_density
        if start + bid.time_s > bid.finish_by or bid.density < price:
            return None
        place, self._checked_start = self._insert(bid), min(self._checked_start, start)
        own = self._table[_DENSITY, place]
        self._table[_DENSITY, place] *= 1 if bid.fade else _INCUMBENCY
        losers = self._losers(start, now, place)
        self._table[_DENSITY, place] = own
        lost = sum([(self.plan[k].density - price) * self.plan[k].time_s for k in losers])
        if place in losers or (len(losers) > 1 and lost > (bid.density - price) * bid.time_s):
            self._pop(place)
            return None
        return [self._pop(k) for k in sorted(losers, reverse=True)]

    def repair(self, now: float) -> list[Bid]:
        """Takes out what no longer fits, as when a run took longer than expected."""
        start = self._start(now)
        losers = self._losers(start, now) if self.plan and start > self._checked_start else []
        self._checked_start = start
        return [self._pop(k) for k in sorted(losers, reverse=True)]

    def recallable(self, now: float) -> list[Bid]:
        """Returns the best few on the bench that could still be on time."""
        start = self._start(now)
        fitting = [bid for bid in self.bench.values() if start + bid[2] <= bid[0]]
        # Beside a long plan, the others can as well wait for their own reviews.
        count = _RECALLS if len(self.plan) <= _RECALLS else 1
        return heapq.nlargest(count, fitting, key=operator.itemgetter(3))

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
        place = bisect.bisect_left(self.plan, bid[:2])
        self.plan[place] = raised = bid._replace(density=max(density, bid.density))
        self._table[_DENSITY, place] += raised.density - bid.density
        return raised

    def remove(self, bid: Bid) -> None:
        self._pop(bisect.bisect_left(self.plan, bid[:2]))

    def _insert(self, bid: Bid) -> int:
        place, size = bisect.bisect(self.plan, bid), len(self.plan)
        if size == self._table.shape[1]:
            self._table = np.hstack([self._table, self._table])
        self._table[:, place + 1 : size + 1] = self._table[:, place:size]
        density = bid.density + bid.fade * bid.job.arrival
        self._table[:, place] = bid.finish_by, bid.time_s, density, bid.fade
        self.plan.insert(place, bid)
        return place

    def _pop(self, place: int) -> Bid:
        size = len(self.plan)
        self._table[:, place : size - 1] = self._table[:, place + 1 : size]
        return self.plan.pop(place)

    def _start(self, now: float) -> float:
        free_at = now
        for order, excess_s in self.running.items():
            latency = self.latency[order.jobs[0].model]
            end = order.time + excess_s + latency.median * latency.stretch(len(order.jobs))
            free_at = end if end > now else now + (now - end) / 2  # Overdue work tends to go on.
        return free_at + self.link.excess_s(now)

    def _losers(self, start: float, now: float, until: int = -1) -> list[int]:
        """While a job is late, the least dense up to it gives way. Stops if that is `until`."""
        table, losers = self._table[:, : len(self.plan)], list[int]()
        if start == math.inf:
            return [*range(len(self.plan))]
        latest = table[_FINISH_BY] - table[_TIME].cumsum()
        densities = None
        while latest[late := int((latest < start).argmax())] < start and until not in losers:
            if densities is None:
                densities = table[_DENSITY] - table[_FADE] * now
            hopeless = start + table[_TIME, late] > table[_FINISH_BY, late]
            losers.append(loser := late if hopeless else int(densities[: late + 1].argmin()))
            latest[loser:] += table[_TIME, loser]
            latest[loser] = densities[loser] = math.inf
        return losers
