"""What deciding costs: with a long queue, and with many robots."""

import functools
import random
import time
from collections.abc import Sequence

import numpy as np

from harness import Journal, Row
from robot_cl.inference.dispatcher import Dispatcher, Ticket
from robot_cl.inference.emulated import EmulatedLink
from robot_cl.inference.scheduling.dems import Dems
from robot_cl.inference.scheduling.jobs import POLICY, RUNS, Backend, Job, Offer, Order
from robot_cl.inference.scheduling.planner import Planner
from robot_cl.inference.timeline import SimulatedTimeline
from robot_cl.inference.traces import Trace

_QUEUED = 100
_FLEETS = (10, 100, 1000)


class _Timed:
    """Times a scheduler's every call, and counts a decision with all that it was told before."""

    def __init__(self, scheduler: Planner | Dems) -> None:
        self.times_us: list[float] = []
        self._scheduler, self._spent_ns, self._waiting = scheduler, 0, set[Job]()

    @property
    def wake_at(self) -> float:
        return self._scheduler.wake_at

    def submit(self, job: Job) -> None:
        self._waiting.add(job)
        self._timed(self._scheduler.submit, job)

    def finish(self, *told: object) -> None:
        self._timed(self._scheduler.finish, *told)

    def decide(self) -> list[Order]:
        queued, orders = len(self._waiting), self._timed(self._scheduler.decide)
        if queued >= _QUEUED:
            self.times_us.append(self._spent_ns / 1000)
        self._spent_ns = 0
        self._waiting -= {j for o in orders if o.action in (*RUNS, "drop") for j in o.jobs}
        return orders

    def _timed(self, call, *arguments):
        began = time.perf_counter_ns()
        result = call(*arguments)
        self._spent_ns += time.perf_counter_ns() - began
        return result


def _simulate(make, robots: int, edge_s: float, lifetime_s: float | None, seconds: int, seed: int):
    """Each robot asks five times a second, with 0.5 to 0.7 s left. Times are log-normal."""
    chance, timeline = random.Random(seed), SimulatedTimeline()
    backends = [
        Backend("edge", {POLICY: Offer(1, 0, 1.25 * edge_s)}),
        Backend("cloud", {POLICY: Offer(1, 0.1, 0.08)}, True, workers=robots, is_remote=True),
    ]
    links = {
        "edge": EmulatedLink(timeline, lambda jobs: edge_s * chance.lognormvariate(0, 0.1)),
        "cloud": EmulatedLink(
            timeline, lambda jobs: 0.04 * chance.lognormvariate(0, 0.1), trace=Trace.steady(0.02)
        ),
    }
    scheduler = make(backends, timeline)
    dispatcher, answered = Dispatcher(scheduler, links, timeline), []

    def ask(robot: str) -> None:
        now = timeline.now()
        job = Job(robot, POLICY, now, now + chance.uniform(0.5, 0.7), lifetime_s)
        dispatcher.submit(Ticket(job, None, lambda answer: answered.append(not answer.reason)))
        timeline.call_at(now + 0.2, functools.partial(ask, robot))

    for robot in range(robots):
        timeline.call_at(0.2 * chance.random(), functools.partial(ask, str(robot)))
    began = time.process_time()
    timeline.sleep_until(seconds)
    return scheduler, answered, time.process_time() - began


def run(seed: int, journal: Journal) -> Row:
    row: Row = {"decisions": {}, "fleets": {}}
    # The edge serves 200 of 300 requests a second, so a little over 100 are always waiting.
    for name, kind, lifetime_s in (
        ("chunks", Planner, 5),
        ("jobs", Planner, None),
        ("dems", Dems, None),
    ):
        timed, _, _ = _simulate(lambda *a, k=kind: _Timed(k(*a)), 60, 0.005, lifetime_s, 30, seed)
        median, p99 = np.percentile(timed.times_us, [50, 99])
        row["decisions"][name] = {"count": len(timed.times_us), "median_us": median, "p99_us": p99}
    for robots in _FLEETS:  # The edge grows too, and always serves about two fifths.
        _, answered, cpu_s = _simulate(Planner, robots, 0.5 / robots, 0.8, 4000 // robots, seed)
        row["fleets"][str(robots)] = {
            "requests": len(answered),
            "answered": sum(answered),
            "cpu_s": cpu_s,
        }
    return row


def figures(rows: Sequence[Row]) -> dict[str, float]:
    """The worst of the rows, and of the two kinds of job."""

    def worst(key: str, *names: str) -> float:
        return max(row["decisions"][name][key] for row in rows for name in names)

    shown = {
        "decision_p99_us": worst("p99_us", "chunks", "jobs"),
        "decision_median_us": worst("median_us", "chunks", "jobs"),
        "dems_decision_p99_us": worst("p99_us", "dems"),
    }
    for robots in _FLEETS:
        fleets = [row["fleets"][str(robots)] for row in rows]
        shown[f"request_us_{robots}_robots"] = max(1e6 * f["cpu_s"] / f["requests"] for f in fleets)
        shown[f"answered_{robots}_robots"] = min(f["answered"] / f["requests"] for f in fleets)
    shown["request_cost_1000_vs_10"] = (
        shown["request_us_1000_robots"] / shown["request_us_10_robots"]
    )
    return shown
