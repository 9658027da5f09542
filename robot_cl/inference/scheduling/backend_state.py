"""What the default scheduler expects of a back end."""

import math

from robot_cl.inference.scheduling.forecast import LatencyModel, LinkMonitor
from robot_cl.inference.scheduling.jobs import Backend, Job, Order

_SAFETY = 1.2
"""A few dozen measurements understate the tail, and waiting longer for the edge gains little."""


class BackendState:
    """A back end's measured latency, the state of its link, and its running jobs."""

    def __init__(self, backend: Backend, now: float) -> None:
        self.backend, self.link = backend, LinkMonitor()
        self.latency = {model: LatencyModel(o.time_s, now) for model, o in backend.offers.items()}
        self.running: dict[Order, float] = {}
        """The running orders, each with the link's excess delay at its start."""

    @property
    def is_full(self) -> bool:
        return len(self.running) >= self.backend.workers

    def value(self, job: Job, start: float, now: float, p_needed: float = 1.0) -> float:
        """Returns the expected utility of starting the job here at `start`.

        Args:
            p_needed: The probability that the answer is needed, which is below 1 for a hedge.
        """
        offer, latency = self.backend.offers[job.model], self.latency[job.model]
        start += self.link.excess_s(now)
        if (lifetime_s := job.lifetime_on(self.backend)) is None:
            return p_needed * latency.within(job.deadline - start) * offer.benefit - offer.cost
        expiry = job.arrival + lifetime_s
        useful = latency.within(min(job.deadline, expiry) - start)
        if useful < 1 and expiry > job.deadline:
            left_s = expiry - start - latency.quantile((1 + useful) / 2)
            useful += (1 - useful) * max(left_s, 0) / (expiry - job.deadline)
        # With under half of it left, the next chunk from here would be late.
        useful = min(useful, max(2 * (expiry - start - latency.median) / lifetime_s, 0))
        return p_needed * useful * offer.benefit - offer.cost

    def last_safe_start(self, job: Job, now: float) -> float:
        """Returns the last moment at which the job can start here and still be on time."""
        return (
            job.deadline
            - self.link.excess_s(now)
            - _SAFETY * self.latency[job.model].quantile(0.98)
        )

    def miss_probability(self, order: Order, job: Job, now: float) -> float:
        """Returns the probability that a running job misses its deadline."""
        latency, excess_s = self.latency[job.model], self.link.excess_s(now)
        batch_factor = latency.batch_factor(len(order.jobs))
        if excess_s == math.inf or latency.is_retrying:
            # Silence alone is not enough: probes also wait behind this very upload.
            excess_s = self.running[order]
            if now > order.time + excess_s + batch_factor * latency.quantile(0.95):
                return 1.0
        start = order.time + excess_s
        due = job.deadline
        if job.lifetime_s is not None:  # Where the deadline was never in reach, later will do.
            due = max(due, start + 2 * batch_factor * latency.quantile(0.9))
        return latency.misses((due - start) / batch_factor, (now - start) / batch_factor)
