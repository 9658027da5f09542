"""The default scheduler.

An edge is scarce, so each job bids for it what it would gain there over the best cloud. Jobs that
find no place in an edge's plan go to a cloud or are dropped, and a run that is likely to miss bids
again as a hedge.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from robot_cl.core import Clock
from robot_cl.inference.scheduling.allowances import Budget, Shares
from robot_cl.inference.scheduling.edge import INSTANT_S, Bid, Edge
from robot_cl.inference.scheduling.jobs import Backend, Ending, Job, Order, Scheduler
from robot_cl.inference.scheduling.places import Place

_PROBE_S = 0.1
_QUIET_S = 10.0
"""Probing stops this long after the last job."""
_STALE = 0.1
"""With nowhere to go after this share, the robot does better to ask with a new observation."""
_HEDGE_CHANCE = 0.3
_LOOK_S = 0.02


@dataclass(eq=False)
class _State:
    job: Job
    need: float
    """The share of its chunk that the robot has no actions for yet."""
    review: int = -1
    bids: dict[Edge, Bid] = field(default_factory=dict)
    planned_on: Edge | None = None
    is_committed: bool = False
    runs: dict[Place, Order] = field(default_factory=dict)
    tried: list[Place] = field(default_factory=list)
    stake: float = 1.0
    leave_at: float = math.inf
    """When to go to a cloud, unless an edge plans to serve it."""


class Planner(Scheduler):
    def __init__(
        self, backends: Sequence[Backend], clock: Clock, budget_per_hour: float | None = None
    ) -> None:
        super().__init__(backends, clock)
        now = clock.now()
        best_first = sorted(backends, key=lambda b: -max(o.utility for o in b.offers.values()))
        self._edges = [Edge(backend, now) for backend in best_first if not backend.is_cloud]
        self._clouds = [Place(backend, now) for backend in best_first if backend.is_cloud]
        self._places = {place.backend: place for place in (*self._edges, *self._clouds)}
        self._probed = [place for place in self._places.values() if place.backend.is_remote]
        costs = [offer.cost for cloud in self._clouds for offer in cloud.backend.offers.values()]
        self._budget = None
        if budget_per_hour is not None:
            self._budget = Budget(budget_per_hour, max(costs, default=0), now)
        self._shares = Shares(now)
        self._states: dict[Job, _State] = {}
        self._reviews: list[tuple[float, int, _State]] = []
        self._numbers = itertools.count()
        self._probe_at = self._asked_at = -math.inf
        self._dropped_last = False

    def submit(self, job: Job) -> None:
        now = self._asked_at = self._clock.now()
        need, useful_s = 1.0, job.deadline - job.arrival
        if job.lifetime_s is not None:
            useful_s = job.lifetime_s / 2
            need = min(max((job.expiry - job.deadline) / job.lifetime_s, 0.05), 1.0)
        for place in self._places.values():
            if job.model in place.latency:
                # A server's guess rests on one ping. One in this process was really timed.
                doubted = place.backend.is_remote or self._dropped_last
                place.latency[job.model].forgive(
                    now, useful_s if doubted else math.inf, self._dropped_last
                )
        self._states[job] = state = _State(job, need)
        self._review(state, now)

    def withdraw(self, job: Job) -> None:
        if (state := self._states.pop(job, None)) is not None:
            self._retract(state)
            state.review = -1

    def finish(self, order: Order, endings: Sequence[Ending]) -> None:
        assert order.backend is not None
        place, now = self._places[order.backend], self._clock.now()
        if order.action == "probe":
            return place.link.heard(order.time, now)
        excess_s = place.running.pop(order)
        if Ending.LOST in endings and place.backend.is_remote:
            place.link.lost(now)
        elif Ending.ANSWERED in endings and (
            now < order.jobs[0].expiry or place.link.stalled_at < order.time  # Not an outage's.
        ):
            latency = place.latency[order.jobs[0].model]
            latency.learn(now - order.time - excess_s, len(order.jobs), now)
        for job, ending in zip(order.jobs, endings, strict=True):
            if ending is Ending.ANSWERED:
                self._dropped_last = False
                self.withdraw(job)
            elif (state := self._states.get(job)) is not None:
                del state.runs[place]
                self._retract(state)
                self._review(state, now)

    def _decide(self, now: float) -> None:
        self._probe(now)
        due: list[_State] = []
        while self._reviews and self._reviews[0][0] <= now:
            _, number, state = heapq.heappop(self._reviews)
            if number == state.review and (state.leave_at < math.inf or self._bid(state, now)):
                due.append(state)
        if len(due) > 1:
            due.sort(key=_best_density, reverse=True)
        for edge in self._edges:
            if due or not edge.running:
                due += self._benched(edge.repair(now))
        for state in due:  # Those that make way join the list, and may find another edge.
            for edge in () if state.planned_on else state.bids:
                if self._plan(state, edge, now, due):
                    break
        for edge in self._edges:
            if not edge.running:
                self._fill(edge, now, due)
        for state in dict.fromkeys(due):
            if state.leave_at < math.inf:
                self._settle(state, now)
        while self._reviews and self._reviews[0][1] != self._reviews[0][2].review:
            heapq.heappop(self._reviews)
        self.wake_at = self._reviews[0][0] if self._reviews else math.inf
        if self._probed and now - self._asked_at < _QUIET_S:
            self.wake_at = min(self.wake_at, self._probe_at)

    def _probe(self, now: float) -> None:
        if now >= self._probe_at and now - self._asked_at < _QUIET_S:
            self._probe_at = now + _PROBE_S
            for place in self._probed:
                place.link.sent(now)
                self._order("probe", place.backend, "")

    def _bid(self, state: _State, now: float) -> bool:
        """Returns whether the job wants a place, which a run that is going well does not."""
        job = state.job
        state.stake = math.prod(p.miss_chance(run, job, now) for p, run in state.runs.items())
        if state.stake < _HEDGE_CHANCE:
            self._watch(state, now)
            return False
        cloud, value = self._best_cloud(state, now)
        state.leave_at = now
        if cloud is not None and self._edges and job.lifetime_s is None and not state.runs:
            # An edge may yet find room, and costs less.
            state.leave_at = max(now, cloud.last_safe_start(job, now))
        weight = self._shares.weight(job.robot, now) * state.need
        for edge in self._edges:
            if job.model in edge.latency and edge not in state.tried:
                gain = edge.value(job, now, now, state.stake) - value
                if gain > 0 or (gain == 0 and cloud is not None):
                    state.bids[edge] = edge.bid(job, weight * gain, cloud is not None, now)
        return True

    def _plan(
        self, state: _State, edge: Edge, now: float, due: list[_State], at_any_price: bool = False
    ) -> bool:
        if (ousted := edge.admit(state.bids[edge], now, at_any_price)) is None:
            return False
        state.planned_on = edge
        for each in state.bids:
            del each.bench[state.job]
        due += self._benched(ousted)
        return True

    def _benched(self, ousted: Sequence[Bid]) -> list[_State]:
        states = [self._states[bid.job] for bid in ousted]
        for state in states:
            state.planned_on = None
            for edge, bid in state.bids.items():
                edge.bench[state.job] = bid
        return states

    def _fill(self, edge: Edge, now: float, due: list[_State]) -> None:
        """Starts an idle edge, on a poor job if there is no other."""
        for bid in edge.recallable(now) if edge.bench else ():
            self._plan(self._states[bid.job], edge, now, due, at_any_price=not edge.plan)
        if edge.plan:
            batch, reason = edge.next_batch(now), f"first of {len(edge.plan)} planned"
            reason += f", in a batch of {len(batch)}" if len(batch) > 1 else ""
            for bid in batch:
                self._shares.use(bid.job.robot, bid.time_s)
            self._run(edge, [bid.job for bid in batch], reason, now)

    def _settle(self, state: _State, now: float) -> None:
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
            reason = f"expected utility {value:.2f}" + "; no edge has room" * bool(state.bids)
            return self._run(cloud, [job], reason, now)
        wait_until = _last_start(state)
        if job.lifetime_s is not None:
            wait_until = job.arrival + _STALE * job.lifetime_s
        if state.runs:
            wait_until = self._worth_waiting_until(state, now)
            self._retract(state)
        if now < wait_until:
            return self._review(state, min(wait_until, now + _LOOK_S) if state.runs else wait_until)
        self._dropped_last = True
        self._order("drop", None, self._why_not(state, now), job)
        self.withdraw(job)

    def _commit(self, state: _State, edge: Edge, now: float) -> None:
        """The cloud slips out of reach, so ousting the job would now lose all of its worth."""
        bid, offer = state.bids[edge], edge.backend.offers[state.job.model]
        state.bids[edge] = edge.raise_density(bid, state.stake * offer.utility / bid.time_s)
        state.is_committed = True

    def _worth_waiting_until(self, state: _State, now: float) -> float:
        """Frees a robot from a silent link, if its next request could go elsewhere."""
        job = state.job
        silent = all(place.link.excess_s(now) == math.inf for place in state.runs)
        if job.lifetime_s is not None and silent:
            anew = replace(job, arrival=now)
            others = (place for place in self._places.values() if place not in state.tried)
            if any(job.model in p.latency and p.value(anew, now, now) > 0 for p in others):
                return job.arrival + _STALE * job.lifetime_s
        return job.expiry

    def _best_cloud(self, state: _State, now: float) -> tuple[Place | None, float]:
        job, best, most = state.job, None, 0.0
        for cloud in self._clouds:
            if job.model in cloud.latency and cloud not in state.tried and not cloud.is_full:
                value = cloud.value(job, now, now, state.stake)
                if value > most and self._affords(cloud, state, now):
                    best, most = cloud, value
        return best, most

    def _affords(self, cloud: Place, state: _State, now: float) -> bool:
        cost = cloud.backend.offers[state.job.model].cost
        return self._budget is None or self._budget.allows(cost, state.need, now)

    def _run(self, place: Place, jobs: Sequence[Job], reason: str, now: float) -> None:
        states = [self._states[job] for job in jobs]
        action = "start"
        if slow := next((state for state in states if state.runs), None):
            names = ", ".join(each.backend.name for each in slow.runs)
            action, reason = "hedge", f"a {slow.stake:.0%} chance that {names} misses"
        self._order(action, place.backend, reason, *jobs)
        order = self._orders[-1]
        place.running[order] = place.link.excess_s(now)
        if self._budget is not None and place.backend.is_cloud:
            self._budget.spend(place.backend.offers[jobs[0].model].cost)
        for state in states:
            self._retract(state)
            state.runs[place] = order
            state.tried.append(place)
            self._watch(state, now)

    def _watch(self, state: _State, now: float) -> None:
        """Looks at a run again when it is overdue, or at the last moment for a hedge."""
        job = state.job
        place, run = next(reversed(state.runs.items()))
        overdue = run.time + place.running[run] + place.latency[job.model].quantile(0.95)
        look_at = max(overdue, now + max(_LOOK_S, (now - run.time) / 4))
        for other in self._places.values():
            if other not in state.tried and job.model in other.latency:
                last = other.last_safe_start(job, now) - _LOOK_S
                look_at = min(look_at, last) if last > now else look_at
        self._review(state, look_at)

    def _retract(self, state: _State) -> None:
        if state.planned_on is not None:
            state.planned_on.remove(state.bids[state.planned_on])
        for edge in state.bids:
            edge.bench.pop(state.job, None)
        state.bids, state.leave_at = {}, math.inf
        state.planned_on, state.is_committed = None, False

    def _review(self, state: _State, moment: float) -> None:
        state.review = next(self._numbers)
        heapq.heappush(self._reviews, (moment, state.review, state))

    def _why_not(self, state: _State, now: float) -> str:
        job, causes = state.job, []
        for place in self._places.values():
            if job.model not in place.latency:
                continue
            if (excess_s := place.link.excess_s(now)) == math.inf:
                cause = "is silent"
            elif place in state.tried:
                cause = "has not answered" if place in state.runs else "declined"
            elif place.value(job, job.arrival, now) <= 0:
                took_ms = 1000 * (place.latency[job.model].median + excess_s)
                cause = f"is too slow or too dear, at {took_ms:.0f} ms"
            elif place.backend.is_cloud and not self._affords(place, state, now):
                cause = "is over budget"
            else:
                cause = "has no room"
            causes.append(f"{place.backend.name} {cause}")
        return "; ".join(causes) or "no back end has this model"


def _best_density(state: _State) -> float:
    return max([bid.density for bid in state.bids.values()], default=0.0)


def _last_start(state: _State) -> float:
    return max([bid.finish_by - bid.time_s for bid in state.bids.values()], default=-math.inf)
