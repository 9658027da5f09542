"""Runs simulated robots that share back ends, and keep moving while they wait for answers."""

import contextlib
import functools
import heapq
import itertools
import math
import random
from collections.abc import Callable, Sequence

from robot_cl.core import ChunkSource, Clock, Robot, SimClock
from robot_cl.inference.simulation import NetworkSimulation
from robot_cl.inference.source import ScheduledSource
from robot_cl.parallel import run_jobs
from robot_cl.progress import progress_bar
from robot_cl.rollout.episode import Attempt, Outcome, RolloutConfig, Run, closing
from robot_cl.rollout.runner import BATCH


def simulate_fleet(
    rollout: RolloutConfig,
    attempts: Sequence[Attempt],
    simulation: NetworkSimulation,
    robots: int,
    description: str,
    workers: int | None = None,
) -> list[Outcome]:
    """Runs the attempts in sessions, which start at evenly spaced places in the trace."""
    sessions = math.ceil(len(attempts) / (BATCH * min(robots, 4) * math.ceil(robots / 20)))
    spacing_s, first = simulation.trace.duration_s / sessions, attempts[0].seed % 1000 / 1000
    parts = list(itertools.batched(attempts, math.ceil(len(attempts) / sessions)))
    jobs = [
        functools.partial(
            _run_session, rollout, part, simulation, robots, (first + index) * spacing_s
        )
        for index, part in enumerate(parts)
    ]
    with progress_bar(description, len(attempts), "episodes") as bar:
        done = run_jobs(jobs, workers, lambda outcomes: bar.update(len(outcomes)))
    return [outcome for outcomes in done for outcome in outcomes]


def _run_session(
    rollout: RolloutConfig,
    attempts: Sequence[Attempt],
    simulation: NetworkSimulation,
    robots: int,
    offset_s: float,
) -> list[Outcome]:
    with contextlib.ExitStack() as stack:
        clock = SimClock()
        fleet = [closing(stack, rollout.robot(clock)) for _ in range(robots)]
        source = ScheduledSource(simulation.pool(fleet[0].spec, offset_s, attempts[0].seed), clock)

        def is_over(runs: Sequence[Run]) -> bool:
            return len(runs) >= len(attempts) and all(run.outcome for run in runs[: len(attempts)])

        runs = drive_fleet(rollout, attempts, [(robot, source) for robot in fleet], clock, is_over)
        return [run.outcome for run in runs[: len(attempts)] if run.outcome]


def drive_fleet(
    rollout: RolloutConfig,
    attempts: Sequence[Attempt],
    fleet: Sequence[tuple[Robot, ChunkSource]],
    clock: Clock,
    is_over: Callable[[Sequence[Run]], bool],
) -> list[Run]:
    """Starts each robot again as soon as it is done, so that the load stays even to the end.

    Returns all runs that were started, in order. The attempts repeat as needed. Each robot ticks at
    a random phase, as real ones would.
    """
    coming, started, runs = itertools.cycle(attempts), list[Run](), dict[int, Run]()
    rng, period_s = random.Random(attempts[0].seed), 1 / fleet[0][0].spec.rate_hz
    due = sorted((clock.now() + period_s * rng.random(), index) for index in range(len(fleet)))
    with contextlib.ExitStack() as stack:
        while not is_over(started):
            moment, index = due[0]
            clock.sleep_until(moment)
            if (run := runs.get(index)) is not None:
                run.end_if_done()
            if run is None or run.outcome is not None:
                robot, source = fleet[index]
                run = Run(rollout, next(coming), robot, clock, source, None, robot_id=str(index))
                started.append(closing(stack, run))
                runs[index] = run
            run.sense()
            run.act()
            heapq.heapreplace(due, (run.loop.next_tick, index))
    return started
