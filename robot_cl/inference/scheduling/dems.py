"""DEMS, DEMS-A and GEMS, by the rules of dream-lab/ocularone-scheduler (Raj et al.)."""

import bisect
import collections
import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from robot_cl.core import Clock
from robot_cl.inference.scheduling.baselines import Entry, TwoQueues
from robot_cl.inference.scheduling.jobs import Backend, Job, Order, Outcome

_MARGIN_S = 0.010
_EARLY_S = 0.050
"""A job is released to the cloud this long before its trigger time."""

_WINDOW, _TOLERANCE_S, _COOLING_S = 10, 0.010, 10.0
QOE_WINDOW_S, QOE_SHARE = 20.0, 0.9


class Dems(TwoQueues):
    """Admits by deadline, migrates what loses least, and steals back from the cloud's queue."""

    def __init__(self, backends: Sequence[Backend], clock: Clock, ranking: str = "deadline"):
        super().__init__(backends, clock, ranking)
        self._held: list[Entry] = []
        """Offered to the cloud, but kept until the last moment in case the edge has room."""

    def withdraw(self, job: Job) -> None:
        if (entry := self._entries.get(job)) is not None and entry in self._held:
            self._held.remove(entry)
        super().withdraw(job)

    def _admit(self, entry: Entry, now: float) -> None:
        position = self._position_of(entry)
        if (finish := self._edge_finish(entry, position, now)) >= entry.due:
            return self._offer_to_cloud(entry, now)
        victims = []
        for behind in self._edge_queue[position:]:
            if finish + behind.edge.time_s < behind.due:
                finish += behind.edge.time_s
            else:
                victims.append(behind)
        if victims and sum(_score(victim, now) for victim in victims) >= _score(entry, now):
            return self._offer_to_cloud(entry, now)
        self._queue_on_edge(entry, position)
        for victim in victims:
            self._edge_queue.remove(victim)
            self._order("migrate", self._cloud, "another job gains more from the edge", victim.job)
            self._offer_to_cloud(victim, now)

    def _offer_to_cloud(self, entry: Entry, now: float) -> None:
        if entry.cloud.utility > 0 and now + entry.cloud.time_s > entry.due:
            self._drop(entry, "the cloud would finish it late")
        else:
            bisect.insort(self._held, entry, key=_release)
            self._order("queue", self._cloud, "held, in case the edge can steal it", entry.job)

    def _decide(self, now: float) -> None:
        if self._edge_busy_until is None and (stolen := self._to_steal(now)):
            self._held.remove(stolen)
            self._run_on_edge(stolen, "steal", "the edge has slack", now)
        while self._held and _release(self._held[0]) <= now:
            super()._offer_to_cloud(self._held.pop(0), now)
        super()._decide(now)
        if self._edge_busy_until is None and self._to_steal(now):  # All of its queue was dropped.
            self._decide(now)
        self.wake_at = _release(self._held[0]) if self._held else math.inf

    def _to_steal(self, now: float) -> Entry | None:
        queue, slack_s = self._edge_queue, math.inf
        if queue and self._held:
            ends = itertools.accumulate([entry.edge.time_s for entry in queue])
            spare = [entry.due - now - end for entry, end in zip(queue, ends, strict=True)]
            slack_s = min(spare[0] - _MARGIN_S, *spare)
        fitting = [e for e in self._held if e.edge.time_s < min(slack_s, e.due - now)]
        return max(fitting, key=_steal_priority, default=None)


class AdaptiveDems(Dems):
    """DEMS-A: expects the mean of the cloud's last ten times, and probes after giving up on it."""

    def __init__(self, backends: Sequence[Backend], clock: Clock, ranking: str = "deadline"):
        super().__init__(backends, clock, ranking)
        self._recent: dict[str, collections.deque[float]] = {}
        self._expected: dict[str, float] = {}
        self._cooling_since: dict[str, float] = {}
        self._probes: set[Job] = set()

    def withdraw(self, job: Job) -> None:
        self._probes.discard(job)
        super().withdraw(job)

    def finish(self, order: Order, outcomes: Sequence[Outcome]) -> None:
        entry = self._entries.get(order.jobs[0])
        if entry and order.backend is self._cloud and outcomes[0] is Outcome.ANSWERED:
            now = self._clock.now()
            self._learn(entry, now - order.time, now <= entry.due)
        super().finish(order, outcomes)

    def _learn(self, entry: Entry, took_s: float, on_time: bool) -> None:
        model = entry.job.model
        recent = self._recent.setdefault(model, collections.deque(maxlen=_WINDOW))
        recent.extend([took_s] * (_WINDOW if on_time and entry.job in self._probes else 1))
        if on_time:
            self._cooling_since.pop(model, None)
        mean = statistics.fmean(recent)
        expected = self._expected.get(model, entry.cloud.time_s)
        if len(recent) == _WINDOW and abs(mean - expected) > _TOLERANCE_S:
            self._expected[model] = mean

    def _admit(self, entry: Entry, now: float) -> None:
        if (expected := self._expected.get(entry.job.model)) is not None:
            entry.cloud = replace(entry.cloud, time_s=expected)
        super()._admit(entry, now)

    def _offer_to_cloud(self, entry: Entry, now: float) -> None:
        model = entry.job.model
        too_slow = entry.cloud.utility > 0 and now + entry.cloud.time_s > entry.due
        if too_slow and now - self._cooling_since.setdefault(model, now) > _COOLING_S:
            assert self._cloud is not None
            del self._cooling_since[model]
            entry.cloud = self._cloud.offers[model]
            self._probes.add(entry.job)
        super()._offer_to_cloud(entry, now)

    def _end(self, entry: Entry, on_time: bool) -> None:
        self._probes.discard(entry.job)
        super()._end(entry, on_time)


class Gems(Dems):
    """GEMS: hurries a model's jobs to the cloud while too few in this window were on time."""

    def __init__(self, backends: Sequence[Backend], clock: Clock, ranking: str = "deadline"):
        super().__init__(backends, clock, ranking)
        self._window_end = clock.now() + QOE_WINDOW_S
        self._ended = collections.Counter[str]()
        self._on_time = collections.Counter[str]()
        self._changed = False

    def _end(self, entry: Entry, on_time: bool) -> None:
        super()._end(entry, on_time)
        if (past_s := self._clock.now() - self._window_end) >= 0:
            self._window_end += QOE_WINDOW_S * (past_s // QOE_WINDOW_S + 1)
            self._ended.clear()
            self._on_time.clear()
        self._ended[entry.job.model] += 1
        self._on_time[entry.job.model] += on_time
        self._changed = True

    def _decide(self, now: float) -> None:
        if self._changed:
            self._changed = False
            behind = {m for m, ended in self._ended.items() if self._on_time[m] < QOE_SHARE * ended}
            for entry in [e for e in self._edge_queue if e.job.model in behind]:
                if entry.cloud.utility > 0 and now + entry.cloud.time_s < entry.due:
                    self._edge_queue.remove(entry)
                    self._cloud_queue.append(entry)
                    self._order("migrate", self._cloud, "too few were on time lately", entry.job)
        super()._decide(now)


def _score(entry: Entry, now: float) -> float:
    """What is lost if the job leaves the edge."""
    can_move = now + entry.cloud.time_s < entry.due and entry.cloud.utility >= 0
    return entry.edge.utility - (entry.cloud.utility if can_move else 0)


def _release(entry: Entry) -> float:
    if entry.cloud.utility <= 0:
        return entry.due - entry.edge.time_s - _MARGIN_S
    return entry.due - entry.cloud.time_s - _MARGIN_S - _EARLY_S


def _steal_priority(entry: Entry) -> tuple[bool, float]:
    gain = entry.edge.utility - entry.cloud.utility
    return entry.cloud.utility < 0, gain / entry.edge.time_s
