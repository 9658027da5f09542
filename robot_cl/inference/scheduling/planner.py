"""The default scheduler.

An edge is scarce, so each job bids for it what it would gain there over the best cloud. Jobs that
do not fit in an edge's plan go to a cloud or are dropped, and a run that is likely to miss bids
again as a hedge.
"""

import heapq
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from robot_cl.core import Clock
from robot_cl.inference.scheduling.backend_state import BackendState
from robot_cl.inference.scheduling.edge import INSTANT_S, Bid, Edge
from robot_cl.inference.scheduling.jobs import Backend, Job, Order, Outcome, Scheduler
from robot_cl.inference.scheduling.quotas import Budget, FairShares

_PROBE_S = 0.1
_QUIET_S = 10.0
"""Probing stops this long after the last job."""
_STALE = 0.1
"""A job that still has no back end after this fraction of its lifetime is dropped, so that the
robot asks again with a new observation."""
_HEDGE_PROBABILITY = 0.3
_REVIEW_S = 0.02


@dataclass(eq=False)
class _JobState:
    job: Job
    urgency: float
    """The fraction of its chunk for which the robot has no actions yet."""
    review: int = -1
    """The number of its latest entry in the heap of reviews. Earlier entries are void."""
    bids: dict[Edge, Bid] = field(default_factory=dict)
    planned_on: Edge | None = None
    is_committed: bool = False
    runs: dict[BackendState, Order] = field(default_factory=dict)
    tried: list[BackendState] = field(default_factory=list)
    p_needed: float = 1.0
    leave_at: float = math.inf
    """When to go to a cloud, unless an edge plans to serve it."""


class Planner(Scheduler):
    """Plans each edge by deadline and value, sends the rest to a cloud, and hedges late runs."""

    def __init__(
        self, backends: Sequence[Backend], clock: Clock, budget_per_hour: float | None = None
    ) -> None:
        super().__init__(backends, clock)
        now = clock.now()
        best_first = sorted(backends, key=lambda b: -max(o.utility for o in b.offers.values()))
        self._edges = [Edge(backend, now) for backend in best_first if not backend.is_cloud]
        self._clouds = [BackendState(backend, now) for backend in best_first if backend.is_cloud]
        self._targets = {target.backend: target for target in (*self._edges, *self._clouds)}
        self._probed = [target for target in self._targets.values() if target.backend.is_remote]
        costs = [offer.cost for cloud in self._clouds for offer in cloud.backend.offers.values()]
        self._budget = None
        if budget_per_hour is not None:
            self._budget = Budget(budget_per_hour, max(costs, default=0), now)
        self._shares = FairShares(now)
        self._states: dict[Job, _JobState] = {}
        self._reviews: list[tuple[float, int, _JobState]] = []
        self._numbers = itertools.count()
        self._probe_at = self._asked_at = -math.inf
        self._dropped_last = False

    def submit(self, job: Job) -> None:
        now = self._asked_at = self._clock.now()
        urgency, useful_s = 1.0, job.deadline - job.arrival
        if job.lifetime_s is not None:
            useful_s = job.lifetime_s / 2
            urgency = min(max((job.expiry - job.deadline) / job.lifetime_s, 0.05), 1.0)
        for target in self._targets.values():
            if job.model in target.latency:
                # A server's estimate rests on one ping, but a model in this process was timed.
                is_uncertain = target.backend.is_remote or self._dropped_last
                target.latency[job.model].forget_slow(
                    now, useful_s if is_uncertain else math.inf, self._dropped_last
                )
        self._states[job] = state = _JobState(job, urgency)
        self._review(state, now)

    def withdraw(self, job: Job) -> None:
        if (state := self._states.pop(job, None)) is not None:
            self._retract(state)
            state.review = -1

    def finish(self, order: Order, outcomes: Sequence[Outcome]) -> None:
        assert order.backend is not None
        target, now = self._targets[order.backend], self._clock.now()
        if order.action == "probe":
            return target.link.heard(order.time, now)
        excess_s = target.running.pop(order)
        if Outcome.LOST in outcomes and target.backend.is_remote:
            target.link.lost(now)
        elif Outcome.ANSWERED in outcomes and (
            now < order.jobs[0].expiry or target.link.stalled_at < order.time  # Not in an outage.
        ):
            latency = target.latency[order.jobs[0].model]
            latency.learn(now - order.time - excess_s, len(order.jobs), now)
        for job, outcome in zip(order.jobs, outcomes, strict=True):
            if outcome is Outcome.ANSWERED:
                self._dropped_last = False
                self.withdraw(job)
            elif (state := self._states.get(job)) is not None:
                del state.runs[target]
                self._retract(state)
                self._review(state, now)

    def _decide(self, now: float) -> None:
        self._probe(now)
        due: list[_JobState] = []
        while self._reviews and self._reviews[0][0] <= now:
            _, number, state = heapq.heappop(self._reviews)
            if number == state.review and (state.leave_at < math.inf or self._bid(state, now)):
                due.append(state)
        if len(due) > 1:
            due.sort(key=_best_density, reverse=True)
        for edge in self._edges:
            if due or not edge.running:
                due += self._unplan(edge.repair(now))
        for state in due:  # Evicted jobs join the list, and may find another edge.
            for edge in () if state.planned_on else state.bids:
                if self._plan(state, edge, now, due):
                    break
        for edge in self._edges:
            if not edge.running:
                self._start_idle(edge, now, due)
        for state in dict.fromkeys(due):
            if state.leave_at < math.inf:
                self._wait_or_dispatch(state, now)
        while self._reviews and self._reviews[0][1] != self._reviews[0][2].review:
            heapq.heappop(self._reviews)
        self.wake_at = self._reviews[0][0] if self._reviews else math.inf
        if self._probed and now - self._asked_at < _QUIET_S:
            self.wake_at = min(self.wake_at, self._probe_at)

    def _probe(self, now: float) -> None:
        if now >= self._probe_at and now - self._asked_at < _QUIET_S:
            self._probe_at = now + _PROBE_S
            for target in self._probed:
                target.link.sent(now)
                self._order("probe", target.backend, "")

    def _bid(self, state: _JobState, now: float) -> bool:
        """Returns whether the job needs a back end, which it does not if its run is on time."""
        job = state.job
        state.p_needed = math.prod(
            p.miss_probability(run, job, now) for p, run in state.runs.items()
        )
        if state.p_needed < _HEDGE_PROBABILITY:
            self._monitor(state, now)
            return False
        cloud, value = self._best_cloud(state, now)
        state.leave_at = now
        if cloud is not None and self._edges and job.lifetime_s is None and not state.runs:
            # An edge may yet find room, and costs less.
            state.leave_at = max(now, cloud.last_safe_start(job, now))
        weight = self._shares.weight(job.robot, now) * state.urgency
        for edge in self._edges:
            if job.model in edge.latency and edge not in state.tried:
                gain = edge.value(job, now, now, state.p_needed) - value
                if gain > 0 or (gain == 0 and cloud is not None):
                    state.bids[edge] = edge.bid(job, weight * gain, cloud is not None, now)
        return True

    def _plan(
        self,
        state: _JobState,
        edge: Edge,
        now: float,
        due: list[_JobState],
        at_any_price: bool = False,
    ) -> bool:
        if (evicted := edge.admit(state.bids[edge], now, at_any_price)) is None:
            return False
        state.planned_on = edge
        for each in state.bids:
            del each.waiting[state.job]
        due += self._unplan(evicted)
        return True

    def _unplan(self, evicted: Sequence[Bid]) -> list[_JobState]:
        states = [self._states[bid.job] for bid in evicted]
        for state in states:
            state.planned_on = None
            for edge, bid in state.bids.items():
                edge.waiting[state.job] = bid
        return states

    def _start_idle(self, edge: Edge, now: float, due: list[_JobState]) -> None:
        """Starts a batch on an idle edge, even of jobs below the price if there are no others."""
        for bid in edge.candidates(now) if edge.waiting else ():
            self._plan(self._states[bid.job], edge, now, due, at_any_price=not edge.plan)
        if edge.plan:
            batch, reason = edge.next_batch(now), f"first of {len(edge.plan)} planned"
            if len(batch) > 1:
                reason += f", in a batch of {len(batch)}"
            for bid in batch:
                self._shares.use(bid.job.robot, bid.time_s)
            self._run(edge, [bid.job for bid in batch], reason, now)

    def _wait_or_dispatch(self, state: _JobState, now: float) -> None:
        """Keeps a job waiting, or sends it to a cloud, or gives up on it."""
        job = state.job
        if now < state.leave_at:
            return self._review(state, state.leave_at)
        if (edge := state.planned_on) is not None:
            if job.lifetime_s is None and not state.is_committed:
                self._commit(state, edge, now)
            self._order("queue", edge.backend, "it fits in the plan", job)
            return self._review(state, max(_last_start(state), now) + INSTANT_S)
        cloud, value = self._best_cloud(state, now)
        if cloud is not None:
            reason = f"expected utility {value:.2f}"
            if state.bids:
                reason += "; no edge has room"
            return self._run(cloud, [job], reason, now)
        wait_until = _last_start(state)
        if job.lifetime_s is not None:
            wait_until = job.arrival + _STALE * job.lifetime_s
        if state.runs:
            wait_until = self._worth_waiting_until(state, now)
            self._retract(state)
        if now < wait_until:
            return self._review(
                state, min(wait_until, now + _REVIEW_S) if state.runs else wait_until
            )
        self._dropped_last = True
        self._order("drop", None, self._drop_reason(state, now), job)
        self.withdraw(job)

    def _commit(self, state: _JobState, edge: Edge, now: float) -> None:
        """Raises a job's bid to its full value, because it is now too late for the cloud."""
        bid, offer = state.bids[edge], edge.backend.offers[state.job.model]
        state.bids[edge] = edge.raise_density(bid, state.p_needed * offer.utility / bid.time_s)
        state.is_committed = True

    def _worth_waiting_until(self, state: _JobState, now: float) -> float:
        """Returns when to give up on a run: early if its link is silent and another is usable."""
        job = state.job
        silent = all(target.link.excess_s(now) == math.inf for target in state.runs)
        if job.lifetime_s is not None and silent:
            fresh = replace(job, arrival=now)
            others = (target for target in self._targets.values() if target not in state.tried)
            if any(job.model in p.latency and p.value(fresh, now, now) > 0 for p in others):
                return job.arrival + _STALE * job.lifetime_s
        return job.expiry

    def _best_cloud(self, state: _JobState, now: float) -> tuple[BackendState | None, float]:
        job, best, best_value = state.job, None, 0.0
        for cloud in self._clouds:
            if job.model in cloud.latency and cloud not in state.tried and not cloud.is_full:
                value = cloud.value(job, now, now, state.p_needed)
                if value > best_value and self._affords(cloud, state, now):
                    best, best_value = cloud, value
        return best, best_value

    def _affords(self, cloud: BackendState, state: _JobState, now: float) -> bool:
        cost = cloud.backend.offers[state.job.model].cost
        return self._budget is None or self._budget.allows(cost, state.urgency, now)

    def _run(self, target: BackendState, jobs: Sequence[Job], reason: str, now: float) -> None:
        states = [self._states[job] for job in jobs]
        action = "start"
        if slow := next((state for state in states if state.runs), None):
            names = ", ".join(each.backend.name for each in slow.runs)
            action, reason = "hedge", f"a {slow.p_needed:.0%} chance that {names} misses"
        self._order(action, target.backend, reason, *jobs)
        order = self._orders[-1]
        target.running[order] = target.link.excess_s(now)
        if self._budget is not None and target.backend.is_cloud:
            self._budget.spend(target.backend.offers[jobs[0].model].cost)
        for state in states:
            self._retract(state)
            state.runs[target] = order
            state.tried.append(target)
            self._monitor(state, now)

    def _monitor(self, state: _JobState, now: float) -> None:
        """Schedules a review of a run for when it is overdue, or for the last moment to hedge."""
        job = state.job
        target, run = next(reversed(state.runs.items()))
        overdue = run.time + target.running[run] + target.latency[job.model].quantile(0.95)
        review_at = max(overdue, now + max(_REVIEW_S, (now - run.time) / 4))
        for other in self._targets.values():
            if other not in state.tried and job.model in other.latency:
                last = other.last_safe_start(job, now) - _REVIEW_S
                review_at = min(review_at, last) if last > now else review_at
        self._review(state, review_at)

    def _retract(self, state: _JobState) -> None:
        if state.planned_on is not None:
            state.planned_on.remove(state.bids[state.planned_on])
        for edge in state.bids:
            edge.waiting.pop(state.job, None)
        state.bids, state.leave_at = {}, math.inf
        state.planned_on, state.is_committed = None, False

    def _review(self, state: _JobState, moment: float) -> None:
        state.review = next(self._numbers)
        heapq.heappush(self._reviews, (moment, state.review, state))

    def _drop_reason(self, state: _JobState, now: float) -> str:
        job, causes = state.job, []
        for target in self._targets.values():
            if job.model not in target.latency:
                continue
            if (excess_s := target.link.excess_s(now)) == math.inf:
                cause = "is silent"
            elif target in state.tried:
                cause = "has not answered" if target in state.runs else "declined"
            elif target.value(job, job.arrival, now) <= 0:
                took_ms = 1000 * (target.latency[job.model].median + excess_s)
                cause = f"is too slow or too expensive, at {took_ms:.0f} ms"
            elif target.backend.is_cloud and not self._affords(target, state, now):
                cause = "is over budget"
            else:
                cause = "has no room"
            causes.append(f"{target.backend.name} {cause}")
        return "; ".join(causes) or "no back end has this model"


def _best_density(state: _JobState) -> float:
    return max([bid.density for bid in state.bids.values()], default=0.0)


def _last_start(state: _JobState) -> float:
    return max([bid.finish_by - bid.time_s for bid in state.bids.values()], default=-math.inf)
