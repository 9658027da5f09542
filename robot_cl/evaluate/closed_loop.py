"""Measures closed-loop success: in simulation, over an emulated network, or with real back ends."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from robot_cl import config
from robot_cl.config import Config
from robot_cl.core import InputError, SimClock, Task
from robot_cl.core.abilities import opened
from robot_cl.evaluate.fleet import simulate_fleet
from robot_cl.evaluate.inference_report import EpisodeLog
from robot_cl.evaluate.scores import Scores, summarize
from robot_cl.evaluate.sweep import run_sweep
from robot_cl.inference.settings import BackendsConfig, BackendSettings, read_settings
from robot_cl.inference.simulation import NetworkSimulation
from robot_cl.inference.traces import read_trace
from robot_cl.rollout.backends import task_for
from robot_cl.rollout.cluster import open_workers
from robot_cl.rollout.episode import Attempt, Outcome, RolloutConfig
from robot_cl.rollout.limits import rollout_workers, with_time_for
from robot_cl.rollout.local_backend import Loader
from robot_cl.rollout.options import RolloutOptions
from robot_cl.rollout.recording import record_episodes
from robot_cl.rollout.robots import is_simulator, robots_for
from robot_cl.rollout.runner import Work, eval_attempt, roll_out
from robot_cl.store import Origin
from robot_cl.workspace.instructions import as_learned
from robot_cl.workspace.versions import Version

EPISODES, LIVE_EPISODES, _SWEEP_EPISODES = 100, 20, 25
_SERVER = BackendSettings("server", is_cloud=True, benefit=1000, cost=1, workers=10_000)
"""The back end that is emulated by default. Its cost counts the requests."""
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class EvalOptions(RolloutOptions):
    """The keys of `eval` that apply to several kinds of evaluation."""

    task_names: Sequence[str]
    instruction: str | None
    episodes: int | None
    inference_s: float
    sweep: bool

    def is_physical(self) -> bool:
        """Returns whether the robot is not a simulator. Such a robot is never the default."""
        if self.robot is None:
            return False
        return not is_simulator(config.compose(self.overrides, robot=self.robot)["robot"])

    @functools.cached_property
    def evaluated(self) -> Version:
        """The version that was asked for, or else the current one."""
        return self.workspace.version(self.version)

    @functools.cached_property
    def tasks(self) -> list[Task]:
        """The tasks that were asked for, or else all that the version has learned."""
        version = self.evaluated
        names = self.task_names or version.tasks
        return [with_time_for(self.workspace.task(n, self.instruction), version) for n in names]

    def simulated_tasks(self) -> list[Task]:
        """Returns the tasks that a simulator can judge, with the instructions to give."""
        tasks = _with_goals(self.tasks)
        if self.instruction is not None:
            return tasks
        return [as_learned(self.workspace, self.evaluated, task) for task in tasks]

    def rollout_on(self, robot: Config) -> RolloutConfig:
        return replace(self.with_version(robot, self.evaluated), inference_s=self.inference_s)

    def attempts(self, task: Task, default: int = EPISODES) -> list[Attempt]:
        return [eval_attempt(task, self.seed, n) for n in range(self.episodes or default)]

    def worker_count(self) -> int:
        return rollout_workers(self.workspace.versions, [self.evaluated], self.workers)


def in_simulation(options: EvalOptions, cluster: str | None) -> Scores:
    """Evaluates a version on each task in that task's own simulator."""
    if options.sweep and cluster is not None:
        raise InputError("A sweep runs on this machine. Leave out cluster= or sweep=.")
    names = [task.name for task in options.tasks]
    if options.sweep:
        robots = dict.fromkeys(names, options.robot_for(options.tasks))
    else:
        robots = robots_for(options.workspace.episodes, names, options.robot, options.overrides)
    tasks = options.simulated_tasks()
    work = [(options.rollout_on(robots[task.name]), options.attempts(task)) for task in tasks]
    return run_and_score(options, work, cluster)


def run_and_score(options: EvalOptions, work: Work, cluster: str | None = None) -> Scores:
    """Runs a version's simulated episodes, on this machine or on a cluster."""
    limit = options.workers if cluster else options.worker_count()
    with open_workers(cluster, options.workspace.path, limit, options.device) as workers:
        by_task = roll_out(work, f"Evaluating {options.evaluated.name}", workers)
    attempts = [attempt for _, some in work for attempt in some]
    outcomes = [outcome for some in by_task for outcome in some]
    return _score(options, work[0][0], attempts, outcomes)


def over_network(options: EvalOptions, network: str | Path, robots: int) -> Scores:
    """Evaluates simulated robots that share emulated back ends behind a network trace."""
    rollout = options.rollout_on(options.robot_for(options.tasks))
    attempts = [attempt for task in options.simulated_tasks() for attempt in options.attempts(task)]
    loader = Loader(options.workspace.path, options.device, options.evaluated.name)
    backends = options.backends
    settings = BackendsConfig([_SERVER]) if backends is None else read_settings(backends)
    simulation = NetworkSimulation(settings, loader, read_trace(network), options.inference_s)
    description, workers = f"Evaluating {options.evaluated.name}", options.worker_count()
    outcomes = simulate_fleet(rollout, attempts, simulation, robots, description, workers)
    note = f" Network: {Path(network).name}. Robots: {robots}. The back ends are emulated."
    return _score(options, rollout, attempts, outcomes, note)


def on_backends(options: EvalOptions) -> Scores:
    """Evaluates real back ends in real time. On a physical robot, the episodes are stored.

    They are not evidence for the gate, because several versions may have acted in one episode.
    """
    workspace, versions, physical = options.workspace, options.versions(), options.is_physical()
    names = options.task_names or list(versions[0].tasks if versions else ())
    if not names:
        raise InputError("Say what to do, with task=NAME.")
    new_words = options.new_words or not physical
    tasks = [task_for(workspace, versions, name, options.instruction, new_words) for name in names]
    robot = options.robot_for(tasks)
    rollout, logs = options.with_backends(robot), list[EpisodeLog]()
    if physical:
        count = options.episodes or LIVE_EPISODES
        for task in tasks:
            origin = Origin("rollout", task.name)
            stored = record_episodes(
                workspace, rollout, robot, task, origin, count=count, seed=options.seed
            )
            logs += map(EpisodeLog.of_episode, stored)
    else:
        attempts = [a for task in _with_goals(tasks) for a in options.attempts(task, LIVE_EPISODES)]
        [outcomes] = roll_out([(rollout, attempts)], "Evaluating")
        logs += map(EpisodeLog.of_outcome, attempts, outcomes)
    return summarize(workspace, "backends", "Real back ends, in real time.", logs)


def _score(
    options: EvalOptions,
    rollout: RolloutConfig,
    attempts: Sequence[Attempt],
    outcomes: Sequence[Outcome],
    note: str = "",
) -> Scores:
    """Sums up simulated episodes, and runs the sweep if it was asked for."""
    version, sweep = options.evaluated, None
    if options.sweep:
        first = [a for a in attempts if a.number < (options.episodes or _SWEEP_EPISODES)]
        with opened(rollout.robot(SimClock())) as robot:
            rate_hz = robot.spec.rate_hz
        sweep = run_sweep(rollout, first, rate_hz, options.worker_count())
    setup = f"{version.name} in simulation, from start states that training never saw.{note}"
    logs = [EpisodeLog.of_outcome(*result) for result in zip(attempts, outcomes, strict=True)]
    return summarize(options.workspace, version.name, setup, logs, sweep)


def _with_goals(tasks: Sequence[Task]) -> list[Task]:
    if real := [task.name for task in tasks if not task.simulated]:
        message = (
            f"No simulator can judge {', '.join(real)}. Give a physical robot's config as robot=, "
            "or give the task a file with a goal or an environment in the workspace's tasks folder."
        )
        if len(real) == len(tasks):
            raise InputError(message)
        _log.warning("%s", message)
    return [task for task in tasks if task.simulated]
