"""What the default scheduler learns: how long answers take, and how a link is doing right now."""

from __future__ import annotations

import bisect
import collections
import math

_SAMPLES = 64
_GUESSES = (0.7, 0.8, 0.9, 1.0)
"""Shares of an offer's time, which stand in until there are measurements."""
_FORGIVE_S, _MAX_FORGIVE_S = 3.0, 100.0
_TAIL = 4
"""Past the measurements, the chance of taking longer falls with this power of the time."""

_STALL_S = 0.05
_MAX_OPEN_PROBES = 200


class Latency:
    """Recent times of one model on one back end, each as if it had run alone.

    Attributes:
        growth: What each further job in a batch adds, as a share of the first one's time.
        on_trial: Whether it was forgiven, and has not answered since.
    """

    def __init__(self, guess_s: float, now: float) -> None:
        self._guess_s, self._learned_at = guess_s, now
        self._recent = collections.deque[float]()
        self._forgive_s, self.on_trial = _FORGIVE_S, False
        self.growth = 0.25
        self._sort()

    def learn(self, took_s: float, batch: int, now: float) -> None:
        if self.on_trial:  # A failed try delays a robot, so they grow rarer while others serve.
            failed, self.on_trial = took_s > self._guess_s * self.stretch(batch), False
            self._forgive_s = min(3 * self._forgive_s, _MAX_FORGIVE_S) if failed else _FORGIVE_S
        if batch > 1:
            seen = (took_s / self.median - 1) / (batch - 1)
            self.growth += 0.2 * (min(max(seen, 0.0), 1.0) - self.growth)
        self._recent.append(max(took_s, 1e-6) / self.stretch(batch))
        if len(self._recent) > _SAMPLES:
            self._recent.popleft()
        self._learned_at = now
        self._sort()

    def forgive(self, now: float, useful_s: float, is_needed: bool) -> None:
        """Forgets old slow answers and a useless guess, which only a new try could disprove."""
        if now - self._learned_at > (_FORGIVE_S if is_needed else self._forgive_s):
            self.on_trial = True
            self._learned_at, self._guess_s = now, min(self._guess_s, useful_s)
            self._recent = collections.deque(s for s in self._recent if s <= self._guess_s)
            self._sort()

    def stretch(self, batch: int) -> float:
        return 1 + self.growth * (batch - 1)

    def quantile(self, share: float) -> float:
        return self._sorted[min(int(share * len(self._sorted)), len(self._sorted) - 1)]

    def within(self, seconds: float) -> float:
        """Returns the chance of an answer in that time."""
        return bisect.bisect_right(self._sorted, seconds) / len(self._sorted)

    def misses(self, seconds: float, elapsed_s: float) -> float:
        """Returns the chance of no answer in that time, given none in `elapsed_s`."""
        if elapsed_s >= seconds:
            return 1.0
        later = len(self._sorted) - bisect.bisect_right(self._sorted, elapsed_s)
        late = len(self._sorted) - bisect.bisect_right(self._sorted, seconds)
        return (late + (max(elapsed_s, 0) / seconds) ** _TAIL) / (later + 1)

    def _sort(self) -> None:
        guesses = [self._guess_s * share for share in _GUESSES[: max(4 - len(self._recent), 0)]]
        self._sorted = sorted([*self._recent, *guesses])
        self.median = self.quantile(0.5)


class LinkWatch:
    """Follows a link by probes, which cost nothing and go on while no request dares.

    Attributes:
        stalled_at: When it was last known to stall.
    """

    def __init__(self) -> None:
        self._open = collections.deque[float](maxlen=_MAX_OPEN_PROBES)
        self._trip_s = self._previous_s = self._least_s = math.inf
        self._heard_of = self.stalled_at = -math.inf
        self._lost_at: float | None = None

    def sent(self, now: float) -> None:
        self._open.append(now)

    def heard(self, sent: float, now: float) -> None:
        if sent <= self._heard_of:
            return
        while self._open and self._open[0] <= sent:
            self._open.popleft()
        if now - sent > 2 * self._trip_s + _STALL_S:
            self.stalled_at = now
        self._heard_of, self._lost_at = sent, None
        self._previous_s, self._trip_s = self._trip_s, now - sent
        self._least_s = min(self._least_s, self._trip_s)

    def lost(self, now: float) -> None:
        self._lost_at = self.stalled_at = now

    def excess_s(self, now: float) -> float:
        """Returns the delay beyond the link's best, which is infinite while it is silent."""
        if self._lost_at is not None:
            return math.inf
        if self._least_s == math.inf:
            return math.inf if self._open and now - self._open[0] > 1 else 0.0
        usual_s = min(self._trip_s, self._previous_s)
        if self._open and now - self._open[0] > 2 * usual_s + _STALL_S:
            self.stalled_at = now
            return math.inf
        return usual_s - self._least_s
