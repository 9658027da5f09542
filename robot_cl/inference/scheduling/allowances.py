"""Limits on who gets what: a budget for the cloud, and a price and fair shares for the edge."""

from __future__ import annotations

_SAVED_S = 60.0
_HALF_LIFE_S = 2.0
_FORGOTTEN_S = 1e-4
_MARKET_S, _MARKET_BIDS, _DISCOUNT = 3.0, 200, 0.8


class Budget:
    """Earns at a steady rate, and saves up to a minute's worth."""

    def __init__(self, per_hour: float, dearest: float, now: float) -> None:
        self._per_second = per_hour / 3600
        self._most = max(self._per_second * _SAVED_S, dearest) if per_hour else 0.0
        self._saved, self._counted_at = self._most, now

    def allows(self, cost: float, need: float, now: float) -> bool:
        """As savings run down, they are kept for the jobs with a `need` nearer to 1."""
        self._saved = min(self._saved + self._per_second * (now - self._counted_at), self._most)
        self._counted_at = now
        return not cost or (cost <= self._saved and need >= 0.7 * (1 - self._saved / self._most))

    def spend(self, cost: float) -> None:
        self._saved -= cost


class Price:
    """Keeps an edge from promising its time to poor jobs, when better ones are sure to come.

    Attributes:
        least_density: A little under that of the last recent bid that the edge had time for.
    """

    def __init__(self, now: float) -> None:
        self.least_density = 0.0
        self._bids: list[tuple[float, float]] = []
        self._since = now

    def note(self, density: float, time_s: float, now: float) -> None:
        self._bids.append((density, time_s))
        room_s = now - self._since
        if room_s > _MARKET_S or (len(self._bids) > _MARKET_BIDS and room_s > 0):
            self.least_density = 0.0
            for offered, needed_s in sorted(self._bids, reverse=True):
                if (room_s := room_s - needed_s) < 0:
                    self.least_density = _DISCOUNT * offered
                    break
            self._bids, self._since = [], now


class Shares:
    """How much of the edge each robot that asks has had lately."""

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
