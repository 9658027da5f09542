"""Raj et al.'s six-model drone workload, in the discrete-event simulation.

The table's times are published. How times spread about them is assumed: log-normal, with the edge's
as the 99th percentile and the cloud's as the 95th. Each drone's segments start at a random phase.
"""

import functools
import math
import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from robot_cl.core import Clock, Decision
from robot_cl.inference.dispatcher import Dispatcher, Ticket
from robot_cl.inference.emulated import EmulatedLink
from robot_cl.inference.scheduling.baselines import CloudOnly, EdgeAndCloud, EdgeOnly
from robot_cl.inference.scheduling.dems import QOE_SHARE, QOE_WINDOW_S, AdaptiveDems, Dems, Gems
from robot_cl.inference.scheduling.jobs import Backend, Job, Offer, Scheduler
from robot_cl.inference.scheduling.planner import Planner
from robot_cl.inference.timeline import SimulatedTimeline
from robot_cl.inference.traces import Trace


class Model(NamedTuple):
    benefit: int
    deadline_ms: int
    edge_ms: int
    cloud_ms: int
    edge_cost: int
    cloud_cost: int
    qoe_bonus: int


MODELS = {
    "HV": Model(125, 650, 174, 398, 1, 25, 100),
    "DEV": Model(100, 750, 172, 429, 1, 26, 120),
    "MD": Model(75, 850, 142, 589, 1, 15, 130),
    "BP": Model(40, 900, 244, 542, 2, 43, 150),
    "CD": Model(175, 1000, 563, 878, 4, 152, 140),
    "DEO": Model(250, 950, 739, 832, 6, 210, 160),
}
LOADS = {f"{name}_{n}": (m, n) for name, m in (("medium", 4), ("heavy", 6)) for n in (2, 3, 4)}
"""How many models, and how many drones."""
SIGMAS = (0.1, 0.2)
"""Of the edge's and the cloud's times."""
SECONDS = 300

EDGE = Backend(
    "edge", {k: Offer(m.benefit, m.edge_cost, m.edge_ms / 1e3) for k, m in MODELS.items()}
)
CLOUD = Backend(
    "cloud",
    {k: Offer(m.benefit, m.cloud_cost, m.cloud_ms / 1e3) for k, m in MODELS.items()},
    is_cloud=True,
    workers=32,
    is_remote=True,
)

Make = Callable[[Sequence[Backend], Clock], Scheduler]
CONTENDERS: dict[str, Make] = {
    "edge_arrival": functools.partial(EdgeOnly, ranking="arrival"),
    "edge_deadline": EdgeOnly,
    "edge_shortest": functools.partial(EdgeOnly, ranking="shortest"),
    "edge_utility": functools.partial(EdgeOnly, ranking="utility_per_second"),
    "cloud_only": CloudOnly,
    "edge_and_cloud": EdgeAndCloud,
    "edge_and_cloud_shortest": functools.partial(EdgeAndCloud, ranking="shortest"),
    "dems": Dems,
    "dems_as_coded": functools.partial(Dems, ranking="relative_deadline"),
    "dems_a": AdaptiveDems,
    "gems": Gems,
    "default": Planner,
}


class Drawn(NamedTuple):
    """A job with what it would take on either side, so that all contenders meet the same luck."""

    job: Job
    edge_s: float
    cloud_s: float


@dataclass
class Result:
    utility: float = 0.0
    on_time: bool = False


def draw(
    load: str, segments: Sequence[int], seed: int, sigmas: tuple[float, float] = SIGMAS
) -> list[Drawn]:
    chance, (models, drones), drawn = random.Random(f"{load} {seed}"), LOADS[load], []
    phases = [chance.random() for _ in range(drones)]
    for second in segments:
        for drone, phase in enumerate(phases):
            for name in chance.sample([*MODELS][:models], models):
                model, arrival = MODELS[name], second + phase
                job = Job(str(drone), name, arrival, arrival + model.deadline_ms / 1e3)
                edge_s = model.edge_ms / 1e3 * math.exp(sigmas[0] * (chance.gauss() - 2.326))
                cloud_s = model.cloud_ms / 1e3 * math.exp(sigmas[1] * (chance.gauss() - 1.645))
                drawn.append(Drawn(job, edge_s, cloud_s))
    return drawn


def trapezoid() -> Trace:
    """Adds nothing for a minute, rises to 400 ms, stays and falls for a minute each."""
    starts = [k / 10 for k in range(10 * (SECONDS + 5))]
    added = [0.4 * min(max((t - 60) / 60, 0), 1, max((240 - t) / 60, 0)) for t in starts]
    return Trace(starts, SECONDS + 5, added)


def play(make: Make, drawn: Sequence[Drawn], trace: Trace | None = None) -> list[Result]:
    timeline, known = SimulatedTimeline(), {each.job: each for each in drawn}
    links = {
        "edge": EmulatedLink[None](timeline, lambda jobs: known[jobs[0]].edge_s),
        "cloud": EmulatedLink[None](timeline, lambda jobs: known[jobs[0]].cloud_s, trace=trace),
    }
    dispatcher = Dispatcher(make([EDGE, CLOUD], timeline), links, timeline)
    results = [Result() for _ in drawn]

    def account(job: Job, result: Result, decision: Decision) -> None:
        result.utility -= decision.cost
        if decision.action == "answer" and decision.time <= job.deadline:
            result.utility += MODELS[job.model].benefit
            result.on_time = True

    for (job, *_), result in zip(drawn, results, strict=True):
        ticket = Ticket(job, None, lambda answer: None, functools.partial(account, job, result))
        timeline.call_at(job.arrival, functools.partial(dispatcher.submit, ticket))
    timeline.sleep_until(max(each.job.deadline for each in drawn) + 5)
    return results


def totals(drawn: Sequence[Drawn], results: Sequence[Result]) -> dict[str, float]:
    """A model earns its bonus in each window in which enough of its jobs were on time."""
    jobs, on_time = Counter[tuple[str, float]](), Counter[tuple[str, float]]()
    for (job, *_), result in zip(drawn, results, strict=True):
        jobs[window := (job.model, job.arrival // QOE_WINDOW_S)] += 1
        on_time[window] += result.on_time
    met = [model for (model, k), n in jobs.items() if on_time[model, k] >= QOE_SHARE * n]
    return {
        "jobs": len(drawn),
        "on_time": on_time.total(),
        "utility": round(sum(result.utility for result in results)),
        "qoe": sum(MODELS[model].qoe_bonus for model in met),
    }
