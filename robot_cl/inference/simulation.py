"""A config's back ends in simulated time, behind a measured network."""

import functools
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

from robot_cl.core import Chunk, Policy, Request, Spec
from robot_cl.core.abilities import history_of
from robot_cl.core.matching import Match, match_robot
from robot_cl.inference import wire
from robot_cl.inference.dispatcher import Dispatcher, Link
from robot_cl.inference.emulated import EmulatedLink
from robot_cl.inference.local import blank_request
from robot_cl.inference.packing import pack
from robot_cl.inference.pool import SAFETY_FACTOR, BackendPool, Load
from robot_cl.inference.scheduling import make_scheduler
from robot_cl.inference.scheduling.jobs import Job
from robot_cl.inference.settings import BackendsConfig, BackendSettings
from robot_cl.inference.timeline import SimulatedTimeline
from robot_cl.inference.traces import Trace

_SIGMA = 0.1
"""A model's time is log-normal about its `latency_s`, with this sigma."""
_BATCH_GROWTH = 0.25
"""What each further request in a batch is assumed to add."""


@dataclass(frozen=True)
class NetworkSimulation:
    """Simulates back ends. The trace applies to the cloud ones, or else to every server."""

    settings: BackendsConfig
    load: Load
    trace: Trace
    inference_s: float = 0.0
    """The inference time of a back end without a `latency_s`."""

    def pool(self, spec: Spec, offset_s: float, seed: int) -> BackendPool:
        """Returns a simulated pool. Its timeline starts at 0, `offset_s` into the trace."""
        settings, timeline = self.settings, SimulatedTimeline()
        traced = [each for each in settings.backends if each.is_cloud]
        traced = traced or [each for each in settings.backends if each.url] or [*settings.backends]
        best_s = min(self.trace.round_trips_s)
        links: dict[str, Link[Request]] = {}
        greetings, backends = {}, []
        for entry in settings.best_first:
            policy, time_s = self.load(entry), max(entry.latency_s or self.inference_s, 1e-4)
            fit = match_robot(policy.spec, spec)
            [chunk] = policy.infer([blank_request(policy.spec)])
            greetings[entry.name] = served = wire.Greeting(
                chunk.version, policy.spec, chunk.end, time_s, *history_of(policy)
            )
            links[entry.name] = EmulatedLink(
                timeline,
                functools.partial(_duration_s, random.Random(f"{seed} {entry.name}"), time_s),
                functools.partial(_infer, policy, fit),
                self.trace if entry in traced else None,
                functools.partial(_size_bytes, served, entry),
                offset_s,
            )
            if entry is not settings.fallback:
                guess_s = SAFETY_FACTOR * (time_s + best_s if entry in traced else time_s)
                backend = replace(entry.backend(guess_s), is_remote=entry in traced)
                backends.append(replace(backend, batch=entry.batch or 1))
        scheduler = make_scheduler(settings.scheduler, backends, timeline, settings.budget_per_hour)
        return BackendPool(
            spec, timeline, Dispatcher(scheduler, links, timeline), links, lambda: greetings
        )


def _duration_s(rng: random.Random, time_s: float, jobs: Sequence[Job]) -> float:
    return time_s * rng.lognormvariate(0, _SIGMA) * (1 + _BATCH_GROWTH * (len(jobs) - 1))


def _infer(policy: Policy, fit: Match, requests: Sequence[Request]) -> list[Chunk]:
    chunks = policy.infer([fit.to_policy(request) for request in requests])
    return [fit.from_policy(chunk) for chunk in chunks]


def _size_bytes(served: wire.Greeting, entry: BackendSettings, request: Request) -> int:
    timing = wire.Timing(0, 0.0, 0.0, 0.0)
    return len(pack(wire.write_request(request, served, timing, entry.jpeg is not False)))
