"""What the default scheduler learns: how long answers take, and how a link is doing right now."""

import bisect
import math
from collections import deque

_SAMPLES = 64
_GUESSES = (0.7, 0.8, 0.9, 1.0)
"""Fractions of an offer's time, which serve as samples until there are measurements."""
_RETRY_S, _MAX_RETRY_S = 3.0, 100.0
_TAIL = 4
"""Past the measurements, the probability of taking longer falls with this power of the time."""

_STALL_S = 0.05
_MAX_OPEN_PROBES = 200


class LatencyModel:
    """Recent times of one model on one back end, each as if it had run alone.

    Attributes:
        growth: What each further job in a batch adds, as a share of the first one's time.
        is_retrying: Whether its slow times were forgotten, and it has not answered since.
    """

    def __init__(self, guess_s: float, now: float) -> None:
        self._guess_s, self._learned_at = guess_s, now
        self._recent = deque[float](maxlen=_SAMPLES)
        self._retry_s, self.is_retrying = _RETRY_S, False
        self.growth = 0.25
        self._sort()

    def learn(self, took_s: float, batch: int, now: float) -> None:
        """Records the time that a batch of this size took."""
        if self.is_retrying:  # A failed retry delays a robot, so each makes retries rarer.
            failed, self.is_retrying = took_s > self._guess_s * self.batch_factor(batch), False
            self._retry_s = min(3 * self._retry_s, _MAX_RETRY_S) if failed else _RETRY_S
        if batch > 1:
            seen = (took_s / self.median - 1) / (batch - 1)
            self.growth += 0.2 * (min(max(seen, 0.0), 1.0) - self.growth)
        self._recent.append(max(took_s, 1e-6) / self.batch_factor(batch))
        self._learned_at = now
        self._sort()

    def forget_slow(self, now: float, useful_s: float, is_needed: bool) -> None:
        """Forgets old slow times, so that an avoided back end is tried again.

        Args:
            useful_s: The estimate is lowered to this latency, at which the back end is worth using.
            is_needed: Whether requests are being dropped, in which case it retries sooner.
        """
        if now - self._learned_at > (_RETRY_S if is_needed else self._retry_s):
            self.is_retrying = True
            self._learned_at, self._guess_s = now, min(self._guess_s, useful_s)
            self._recent = deque((s for s in self._recent if s <= self._guess_s), maxlen=_SAMPLES)
            self._sort()

    def batch_factor(self, batch: int) -> float:
        """Returns the time of a batch of this size, relative to that of one job."""
        return 1 + self.growth * (batch - 1)

    def quantile(self, share: float) -> float:
        return self._sorted[min(int(share * len(self._sorted)), len(self._sorted) - 1)]

    def within(self, seconds: float) -> float:
        """Returns the probability of an answer in that time."""
        return bisect.bisect_right(self._sorted, seconds) / len(self._sorted)

    def misses(self, seconds: float, elapsed_s: float) -> float:
        """Returns the probability of no answer in that time, given none in `elapsed_s`."""
        if elapsed_s >= seconds:
            return 1.0
        later = len(self._sorted) - bisect.bisect_right(self._sorted, elapsed_s)
        late = len(self._sorted) - bisect.bisect_right(self._sorted, seconds)
        return (late + (max(elapsed_s, 0) / seconds) ** _TAIL) / (later + 1)

    def _sort(self) -> None:
        guesses = [self._guess_s * share for share in _GUESSES[: max(4 - len(self._recent), 0)]]
        self._sorted = sorted([*self._recent, *guesses])
        self.median = self.quantile(0.5)


class LinkMonitor:
    """Monitors a link with probes, which cost nothing and continue while the link is avoided.

    Attributes:
        stalled_at: When it was last known to stall.
    """

    def __init__(self) -> None:
        self._open = deque[float](maxlen=_MAX_OPEN_PROBES)
        self._trip_s = self._previous_s = self._min_trip_s = math.inf
        self._last_answered = self.stalled_at = -math.inf
        self._lost_at: float | None = None

    def sent(self, now: float) -> None:
        self._open.append(now)

    def heard(self, sent: float, now: float) -> None:
        if sent <= self._last_answered:
            return
        while self._open and self._open[0] <= sent:
            self._open.popleft()
        if now - sent > 2 * self._trip_s + _STALL_S:
            self.stalled_at = now
        self._last_answered, self._lost_at = sent, None
        self._previous_s, self._trip_s = self._trip_s, now - sent
        self._min_trip_s = min(self._min_trip_s, self._trip_s)

    def lost(self, now: float) -> None:
        self._lost_at = self.stalled_at = now

    def excess_s(self, now: float) -> float:
        """Returns the delay beyond the link's best, which is infinite while it is silent."""
        if self._lost_at is not None:
            return math.inf
        if self._min_trip_s == math.inf:
            return math.inf if self._open and now - self._open[0] > 1 else 0.0
        usual_s = min(self._trip_s, self._previous_s)
        if self._open and now - self._open[0] > 2 * usual_s + _STALL_S:
            self.stalled_at = now
            return math.inf
        return usual_s - self._min_trip_s
