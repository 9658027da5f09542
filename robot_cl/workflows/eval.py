"""The `eval` verb."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from robot_cl import config
from robot_cl.config import Config
from robot_cl.core import InputError, SimClock, Task, check_count, check_range
from robot_cl.evaluate.fleet import simulate_fleet
from robot_cl.evaluate.inference_report import EpisodeLog, told
from robot_cl.evaluate.metrics import Score
from robot_cl.evaluate.sweep import run_sweep
from robot_cl.gate.sprt import Gate
from robot_cl.gate.trials import Trials
from robot_cl.gate.twin import agreement, recorded_starts
from robot_cl.learn.loading import policy_maker
from robot_cl.rollout.backends import network_simulation, task_for, versions_behind, with_backends
from robot_cl.rollout.cluster import spread
from robot_cl.rollout.episode import Attempt, Outcome, RolloutConfig
from robot_cl.rollout.inference_log import InferenceLog
from robot_cl.rollout.limits import rollout_workers, with_time_for
from robot_cl.rollout.local_backend import Loader
from robot_cl.rollout.recording import record_episodes
from robot_cl.rollout.robots import check_fits, is_simulator, robot_for, robots_for, rollout_config
from robot_cl.rollout.runner import eval_attempt, roll_out
from robot_cl.store import Origin
from robot_cl.workflows._evaluation import Evaluation, TaskScore, evaluation_of
from robot_cl.workspace.instructions import as_learned
from robot_cl.workspace.versions import Version
from robot_cl.workspace.workspace import DEFAULT, MAX_EPISODES, MAX_SEED, Workspace

_EPISODES, _ROBOT_EPISODES, _SWEEP_EPISODES = 100, 20, 25
_log = logging.getLogger(__name__)


def eval(
    task: str | Sequence[str] | None = None,
    *,
    version: str | None = None,
    episodes: int | None = None,
    instruction: str | None = None,
    new_words: bool = False,
    inference_s: float = 0.0,
    robot: str | None = None,
    against: str | None = None,
    promote: bool = False,
    twin: bool = False,
    network: str | Path | None = None,
    backends: str | Path | None = None,
    unattended: bool = False,
    robots: int = 1,
    sweep: bool = False,
    cluster: str | None = None,
    device: str = "auto",
    workspace: str | Path = DEFAULT,
    seed: int = 0,
    workers: int | None = None,
    overrides: Sequence[str] = (),
) -> Evaluation:
    """Measures the closed-loop success rate of a version, in simulation or on a robot.

    In simulation, the rollouts begin from start states that training never uses. On a physical
    robot, you reset the scene and judge each episode.

    Args:
        task: A task's name or YAML file, or a list as [a,b,...]. The default is every task that the
            version has learned.
        version: The version to evaluate. The default is the current version.
        episodes: The number of rollouts per task and version. The default is 100, or 20 in real
            time.
        instruction: The policy gets this text in place of the task's own instruction. The goal
            stays the same.
        new_words: With true, a physical robot may move on an instruction that the version has not
            learned for the task.
        inference_s: The simulated time that each inference takes, in seconds. The simulation keeps
            running during that time.
        robot: A robot config's name (sim, sim_desk, gym, pusht, so101, ros) or YAML file. The
            default is the simulator that recorded each task, or else sim.
        against: On a physical robot, the version to compare with. The two versions take turns, and
            the gate judges the results. The default is the current version.
        promote: With true, a version that passes the gate on a physical robot becomes current.
        twin: With true, the simulator acts as a digital twin. Its rollouts begin from the start
            states of the physical robot's episodes, and the outcomes are compared with the robot's.
        network: Simulates a network between the robot and the policy. Give a file with a trace of
            round-trip times, or a constant round-trip time in milliseconds.
        backends: A config file of back ends, or one server as ws://HOST:PORT. With network=, the
            back ends are emulated. Without it, the real back ends are used, in real time.
        unattended: With true, a physical robot may start even if there is no terminal in which to
            ask you first. This applies only with backends=.
        robots: The number of simulated robots that share the back ends. This needs network=.
        sweep: With true, the Frequency-Averaged Score and the longest delay that the policy
            tolerates are also measured.
        cluster: Runs the simulator on a Ray cluster. Give HOST:PORT, auto to find a running
            cluster, or local to start one on this machine.
        device: The device for the policy. auto chooses the first available of cuda, mps and cpu.
            The policies flow, small and small_teleop always run on the CPU.
        overrides: Hydra overrides, such as robot.randomize.lights=0.3.
    """
    if episodes is not None:
        check_count("episodes", episodes, 1, MAX_EPISODES)
    check_count("seed", seed, 0, MAX_SEED)
    check_range("inference_s", inference_s, 0, 3600)
    check_count("robots", robots, 1, 1000)
    opened = Workspace(workspace)
    named = dict.fromkeys([task] if isinstance(task, str) else task or ())
    asked = [opened.task(name, instruction) for name in named]
    of_robot = config.within(overrides, "robot")
    gate = config.compose([word for word in overrides if word not in of_robot], gate=None)["gate"]
    if network is None and robots != 1:
        raise InputError("robots= is for a rehearsal. Give network= too.")
    if (network or backends or sweep) and (twin or promote or against is not None):
        raise InputError(
            "network=, backends= and sweep= do not go with twin=, against= or promote=."
        )
    served = backends is not None and network is None
    if served and version is not None:
        raise InputError("The back ends decide what runs, so leave out version=.")
    behind = versions_behind(opened, backends) if backends and served else [opened.version(version)]
    chosen = behind[0] if behind else None
    if chosen is None and not asked:
        raise InputError("Say what to do, with task=NAME.")
    tasks = _tasks_of(opened, chosen, asked, instruction)
    names = [each.name for each in tasks]
    if network or backends or sweep or twin:
        parts = dict.fromkeys(names, robot_for(opened.episodes, names, robot, of_robot))
    else:
        parts = robots_for(opened.episodes, names, robot, of_robot)
    part = parts[names[-1]]
    if cluster is not None and (network or backends or sweep or twin or not is_simulator(part)):
        raise InputError(
            "cluster= is for a simulator, without network=, backends=, sweep= or twin=."
        )
    if backends is not None and served:
        if sweep or inference_s:
            raise InputError("Real back ends take what they take. Add network= to emulate them.")
        rollout = with_backends(
            rollout_config(part, unattended=unattended), opened, backends, device
        )
        anyway = new_words or is_simulator(part)
        tasks = [task_for(opened, behind, name, instruction, anyway) for name in named or names]
        return _with_backends(opened, rollout, part, tasks, episodes or _ROBOT_EPISODES, seed)
    assert chosen is not None
    if not is_simulator(part) and not twin:
        if network is not None or sweep:
            raise InputError("network= and sweep= are for a simulator.")
        if inference_s:
            raise InputError("inference_s= is for a simulator. On a robot it takes what it takes.")
        trials = Trials(opened, chosen, against, part, Gate(**gate.settings))
        for each in tasks:
            task_for(opened, trials.versions_for(each.name), each.name, instruction, new_words)
        if trials.against is None:
            alone = f"{chosen.name} has nothing to be compared with. For the gate, give against=."
            if promote:
                raise InputError(alone)
            _log.info("%s", alone)
        trials.run(tasks, episodes or _ROBOT_EPISODES, seed, device)
        report = trials.judge()
        passed = promote and report is not None and report.verdict == "pass"
        promoted = passed and opened.versions.promote_over(chosen.name, trials.against)
        scores = {each.name: _scored(trials.successes(each)) for each in tasks}
        return Evaluation(chosen.name, {n: s for n, s in scores.items() if s}, report, promoted)
    if against is not None or promote:
        raise InputError("against= and promote= are for a robot. In simulation, `learn` gates.")

    tasks = _judged(tasks)
    if cluster is None:
        workers = rollout_workers(opened.versions, [chosen], workers)
    if instruction is None:
        tasks = [as_learned(opened, chosen, each) for each in tasks]
    policy = policy_maker(opened.versions, chosen, device)

    def rollout_of(each: Task) -> RolloutConfig:
        check_fits(parts[each.name], chosen.spec)
        return replace(rollout_config(parts[each.name]), policy=policy, inference_s=inference_s)

    def attempts(each: Task) -> list[Attempt]:
        if twin:
            return recorded_starts(opened, each, part)[:episodes]
        return [eval_attempt(each, seed, n) for n in range(episodes or _EPISODES)]

    work = [(rollout_of(each), attempts(each)) for each in tasks]
    rollout = work[0][0]
    description, every = f"Evaluating {chosen.name}", [a for _, some in work for a in some]
    setup = f"{chosen.name} in simulation, from start states that training never saw."
    if network is None:
        with spread(cluster, opened.path, workers, device) as spread_over:
            outcomes = [each for ran in roll_out(work, description, spread_over) for each in ran]
    else:
        loader = Loader(opened.path, device, chosen.name)
        simulation = network_simulation(network, backends, loader, inference_s)
        outcomes = simulate_fleet(rollout, every, simulation, robots, description, workers)
        setup += f" Network: {Path(network).name}. Robots: {robots}. The back ends are emulated."
    swept = None
    if sweep:
        few = [each for each in every if each.number < (episodes or _SWEEP_EPISODES)]
        swept = run_sweep(rollout, few, rollout.robot(SimClock()).spec.rate_hz, workers)
    episodes_told = [_told(*pair) for pair in zip(every, outcomes, strict=True)]
    names = [each.task.name for each in every]
    evaluation = evaluation_of(opened, chosen.name, setup, names, episodes_told, swept)
    agreed = agreement(opened, tasks, part, workers, device) if twin else None
    return replace(evaluation, agreement=agreed)


def _tasks_of(
    workspace: Workspace, version: Version | None, asked: list[Task], instruction: str | None
) -> list[Task]:
    if version is None:
        return asked
    tasks = asked or [workspace.task(name, instruction) for name in version.tasks]
    return [with_time_for(each, version) for each in tasks]


def _with_backends(
    workspace: Workspace,
    rollout: RolloutConfig,
    robot: Config,
    tasks: Sequence[Task],
    count: int,
    seed: int,
) -> Evaluation:
    """On a robot the episodes are stored. They feed no gate, as several versions may have acted."""
    names, episodes = list[str](), list[EpisodeLog]()
    if is_simulator(robot):
        every = [eval_attempt(task, seed, n) for task in _judged(tasks) for n in range(count)]
        [outcomes] = roll_out([(rollout, every)], "Evaluating")
        names = [each.task.name for each in every]
        episodes = [_told(*pair) for pair in zip(every, outcomes, strict=True)]
    for task in () if is_simulator(robot) else tasks:
        origin = Origin("rollout", task.name)
        stored = record_episodes(workspace, rollout, robot, task, origin, count, seed, None)
        names += [task.name] * len(stored)
        episodes += map(told, stored)
    return evaluation_of(
        workspace, "backends", "Real back ends, in real time.", names, episodes, None
    )


def _told(attempt: Attempt, outcome: Outcome) -> EpisodeLog:
    title = f"{attempt.task.name}, start {attempt.number}"
    return EpisodeLog(
        title, bool(outcome.success), outcome.inference_log or InferenceLog(), outcome.score
    )


def _scored(successes: Sequence[bool]) -> TaskScore | None:
    if not successes:
        return None
    score = Score(sum(successes), len(successes))
    return TaskScore(score.successes, score.episodes, score.interval)


def _judged(tasks: Sequence[Task]) -> list[Task]:
    if real := [task.name for task in tasks if not task.simulated]:
        message = (
            f"No simulator can judge {', '.join(real)}. Give robot= a physical robot's config, "
            "or the task a file in the workspace's tasks folder, with a goal or an environment."
        )
        if len(real) == len(tasks):
            raise InputError(message)
        _log.warning("%s", message)
    return [task for task in tasks if task.simulated]
