"""Rations the back ends: a budget for the cloud, and a price and fair shares for the edge."""

_SAVED_S = 60.0
_HALF_LIFE_S = 2.0
_FORGOTTEN_S = 1e-4
_WINDOW_S, _WINDOW_BIDS, _DISCOUNT = 3.0, 200, 0.8


class Budget:
    """A token bucket for cloud costs. It fills at a steady rate, up to a minute's worth."""

    def __init__(self, per_hour: float, max_cost: float, now: float) -> None:
        self._per_second = per_hour / 3600
        self._capacity = max(self._per_second * _SAVED_S, max_cost) if per_hour else 0.0
        self._saved, self._counted_at = self._capacity, now

    def allows(self, cost: float, urgency: float, now: float) -> bool:
        """Whether a cost may be spent. The emptier the bucket, the higher `urgency` must be."""
        self._saved = min(self._saved + self._per_second * (now - self._counted_at), self._capacity)
        self._counted_at = now
        if not cost:
            return True
        return cost <= self._saved and urgency >= 0.7 * (1 - self._saved / self._capacity)

    def spend(self, cost: float) -> None:
        self._saved -= cost


class AdmissionPrice:
    """The admission price of an edge, which keeps its time for the valuable jobs to come.

    Attributes:
        min_density: A little under the density of the worst recent bid that the edge had time for.
    """

    def __init__(self, now: float) -> None:
        self.min_density = 0.0
        self._bids: list[tuple[float, float]] = []
        self._since = now

    def record(self, density: float, time_s: float, now: float) -> None:
        """Records a bid, and updates the price when a window of bids is complete."""
        self._bids.append((density, time_s))
        free_s = now - self._since
        if free_s > _WINDOW_S or (len(self._bids) > _WINDOW_BIDS and free_s > 0):
            self.min_density = 0.0
            for offered, needed_s in sorted(self._bids, reverse=True):
                if (free_s := free_s - needed_s) < 0:
                    self.min_density = _DISCOUNT * offered
                    break
            self._bids, self._since = [], now


class FairShares:
    """Tracks how much of the edge's time each robot has used recently."""

    def __init__(self, now: float) -> None:
        self._used: dict[str, float] = {}
        self._total, self._halved_at = 0.0, now

    def weight(self, robot: str, now: float) -> float:
        """Returns 1 for a robot that had nothing, and far less for one well over its share."""
        if now - self._halved_at > _HALF_LIFE_S:
            self._used = {r: used / 2 for r, used in self._used.items() if used > _FORGOTTEN_S}
            self._total, self._halved_at = sum(self._used.values()), now
        used = self._used.setdefault(robot, 0.0)
        ratio = used * len(self._used) / self._total if used else 0.0
        return 1 / (1 + 0.05 * ratio + 4 * max(ratio - 1.3, 0))

    def use(self, robot: str, seconds: float) -> None:
        self._used[robot] = self._used.get(robot, 0.0) + seconds
        self._total += seconds
