"""What the default scheduler expects of a back end."""

from __future__ import annotations

import math

from robot_cl.inference.scheduling.forecast import Latency, LinkWatch
from robot_cl.inference.scheduling.jobs import Backend, Job, Order

_SAFETY = 1.2
"""A few dozen measurements understate the tail, and waiting longer for the edge gains little."""


class Place:
    def __init__(self, backend: Backend, now: float) -> None:
        self.backend, self.link = backend, LinkWatch()
        self.latency = {model: Latency(o.time_s, now) for model, o in backend.offers.items()}
        self.running: dict[Order, float] = {}
        """The link's excess delay when each began."""

    @property
    def is_full(self) -> bool:
        return len(self.running) >= self.backend.workers

    def value(self, job: Job, start: float, now: float, stake: float = 1.0) -> float:
        """Returns the expected utility of starting the job here at `start`.

        Args:
            stake: The chance that the answer is needed, which is below 1 for a hedge.
        """
        offer, latency = self.backend.offers[job.model], self.latency[job.model]
        start += self.link.excess_s(now)
        if (lifetime_s := job.lifetime_on(self.backend)) is None:
            return stake * latency.within(job.deadline - start) * offer.benefit - offer.cost
        expiry = job.arrival + lifetime_s
        useful = latency.within(min(job.deadline, expiry) - start)
        if useful < 1 and expiry > job.deadline:
            left_s = expiry - start - latency.quantile((1 + useful) / 2)
            useful += (1 - useful) * max(left_s, 0) / (expiry - job.deadline)
        # With under half of it left, the next chunk from here would be late.
        useful = min(useful, max(2 * (expiry - start - latency.median) / lifetime_s, 0))
        return stake * useful * offer.benefit - offer.cost

    def last_safe_start(self, job: Job, now: float) -> float:
        return (
            job.deadline
            - self.link.excess_s(now)
            - _SAFETY * self.latency[job.model].quantile(0.98)
        )

    def miss_chance(self, order: Order, job: Job, now: float) -> float:
        latency, excess_s = self.latency[job.model], self.link.excess_s(now)
        stretch = latency.stretch(len(order.jobs))
        if excess_s == math.inf or latency.on_trial:
            # Silence alone is not enough: probes also wait behind this very upload.
            excess_s = self.running[order]
            if now > order.time + excess_s + stretch * latency.quantile(0.95):
                return 1.0
        start = order.time + excess_s
        due = job.deadline
        if job.lifetime_s is not None:  # Where the deadline was never in reach, later will do.
            due = max(due, start + 2 * stretch * latency.quantile(0.9))
        return latency.misses((due - start) / stretch, (now - start) / stretch)
