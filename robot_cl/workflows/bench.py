"""The `bench` verb."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from robot_cl import config
from robot_cl.bench.compare import compare, tune
from robot_cl.bench.methods import method_candidates
from robot_cl.bench.result import Benched, report_path, write_report
from robot_cl.bench.runs import BenchRunner
from robot_cl.bench.stage import Scoring
from robot_cl.bench.suite import in_order, open_suite
from robot_cl.core.settings import Fraction, Seed, between, checked
from robot_cl.rollout.cluster import open_workers
from robot_cl.workspace.workspace import DEFAULT, MAX_EPISODES, MAX_SEED, Workspace

_QUICK_ROLLOUTS = 20


@checked()
def bench(
    suite: str = "goal",
    *,
    method: str | Sequence[str] = ("sequential", "replay"),
    policy: str = "flow",
    tasks: int | None = None,
    seeds: Annotated[int, between(1, 1000)] = 3,
    order: Seed | None = None,
    memory: Fraction = 0.1,
    episodes: Annotated[int, between(1, MAX_EPISODES)] = 200,
    steps: int | None = None,
    rollouts: Annotated[int, between(1, MAX_EPISODES)] = 50,
    checkpoints: Annotated[int, between(1, 1000)] = 10,
    singles: bool = True,
    recovery: bool = True,
    cluster: str | None = None,
    device: str = "auto",
    workspace: str | Path = DEFAULT,
    seed: Annotated[int, between(0, MAX_SEED - 1000)] = 0,
    workers: int | None = None,
    overrides: Sequence[str] = (),
) -> Benched:
    """Compares continual-learning methods on a sequence of simulated tasks, and writes a report.

    Every method gets the same number of training steps and the same size of replay buffer. Repeat
    the command to resume it. If you add methods or seeds, only the new ones are trained.

    Args:
        suite: The suite of tasks: spatial, object, goal, long, realistic, metaworld or a YAML file.
        method: A method's name or YAML file, or a list of them as [a,b,...].
        policy: The policy that each method trains.
        tasks: The number of tasks to take from the start of the suite. The default is five.
        seeds: The number of runs per method. Their random seeds count up from seed=.
        order: The number of the task order for all runs. 0 is the suite's own order, and any other
            number is a fixed shuffle. By default, each run uses its seed as this number.
        memory: The size of the replay buffer, as a fraction of the earlier tasks' frames.
        episodes: The number of demonstrations per task.
        steps: The number of training steps per task. This is short for train.steps. The default is
            the same as in `learn`.
        rollouts: The number of rollouts that score a version on each task that it has learned.
            Other scores, such as those of the learning curves, use at most 20.
        checkpoints: The number of times that a task is scored during its training.
        singles: With true, a policy is also trained on each task alone, to measure relative
            performance and sample efficiency.
        recovery: With true, the most forgotten task is learned again, to count the steps that it
            needs to recover.
        cluster: Runs the jobs on a Ray cluster. Give HOST:PORT, auto to find a running cluster, or
            local to start one on this machine.
        device: The device to train on. auto chooses the first available of cuda, mps and cpu.
        overrides: Hydra overrides. An override with commas, such as
            method.sampler.new_share=0.3,0.5, lists candidate values, and the best one is chosen on
            the suite's tuning tasks.
    """
    learning = ("method", "policy", "train")
    words = config.within(overrides, *learning)
    opened = Workspace(workspace)
    found = open_suite(opened, suite, config.without(overrides, *learning))
    if steps is not None:
        words.append(f"train.steps={steps}")
    candidates = method_candidates(method, policy, memory, words)
    reported, tuning = found.select(tasks, tunes=any(len(c) > 1 for c in candidates.values()))
    run_seeds = range(seed, seed + seeds)
    orders = {n: in_order(reported, n if order is None else order) for n in run_seeds}
    scoring = Scoring(found.robot, rollouts, min(_QUICK_ROLLOUTS, rollouts), checkpoints)
    with open_workers(cluster, found.workspace, workers, device) as spread_over:
        demonstrations = found.demonstrations([*reported, *tuning], episodes, spread_over)
        runner = BenchRunner(found.workspace, demonstrations, scoring, device, spread_over)
        best, scores = tune(runner, candidates, tuning, seed)
        methods = compare(runner, best, orders, singles=singles, recovery=recovery)
    report = report_path(opened.path, found.name, methods)
    result = Benched(found.name, rollouts, memory, methods, scores, found.workspace, report)
    steps = next(iter(best.values())).train.settings["steps"]
    write_report(result, reported, policy=Path(policy).stem, episodes=episodes, steps=steps)
    return result
