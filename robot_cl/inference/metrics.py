"""A server's Prometheus metrics."""

from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, generate_latest

from robot_cl.core import Decision
from robot_cl.inference.pool import BackendPool

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_BUCKETS_S = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5)
_ACTIONS = ("queue", "start", "steal", "hedge", "migrate", "drop", "answer", "fail")


class Metrics:
    def __init__(self, pool: BackendPool) -> None:
        self._pool, self._registry = pool, CollectorRegistry()
        ours: dict[str, Any] = {"namespace": "robot_cl", "registry": self._registry}
        self.requests = Counter("requests", "Finished requests.", ["outcome"], **ours)
        self.refusals = Counter("refusals", "Refused clients.", ["cause"], **ours)
        self._decisions = Counter("decisions", "Decisions made.", ["action", "backend"], **ours)
        self._cost = Counter("cost", "Cost of all inferences.", ["backend"], **ours)
        self.seconds = Histogram("answer_seconds", "Time to answer.", buckets=_BUCKETS_S, **ours)
        self.clients = Gauge("clients", "Open connections.", **ours)
        waiting = Gauge("open_requests", "Unanswered requests.", **ours)
        waiting.set_function(lambda: pool.dispatcher.open_tickets)
        self._versions = Info("backend", "The version on each back end.", ["backend"], **ours)

    def count(self, decision: Decision) -> None:
        """Counts a decision, unless it is another server's, which counts its own."""
        if decision.action in _ACTIONS and "/" not in decision.backend:
            self._decisions.labels(decision.action, decision.backend).inc()
            if decision.cost:
                self._cost.labels(decision.backend).inc(decision.cost)

    def text(self) -> str:
        for name, greeting in self._pool.greetings().items():
            self._versions.labels(name).info({"version": greeting.version})
        return generate_latest(self._registry).decode()
