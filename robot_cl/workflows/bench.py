"""The `bench` verb."""

import dataclasses
import itertools
import logging
import math
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

from robot_cl import config
from robot_cl.bench.result import Benched, BenchMethod, run_of, shown, summed_up
from robot_cl.bench.runs import Course, Entrant, Life, Lived, diverged
from robot_cl.bench.stage import Scoring
from robot_cl.bench.suite import in_order, open_suite
from robot_cl.config import key_of, section_of
from robot_cl.core import InputError, Task, check_count, check_range, unknown_name
from robot_cl.core.text import as_name
from robot_cl.evaluate.aggregates import THRESHOLDS
from robot_cl.evaluate.report import render
from robot_cl.learn.config import TrainConfig
from robot_cl.rollout.cluster import spread
from robot_cl.store.files import write_atomically, write_record
from robot_cl.workspace.versions import fingerprint
from robot_cl.workspace.workspace import DEFAULT, MAX_EPISODES, MAX_SEED, Workspace

_log = logging.getLogger(__name__)
_SECTIONS = ("method", "policy", "train")
_TASKS, _GLANCES, _MAX_CANDIDATES = 5, 20, 1000


def bench(
    suite: str = "goal",
    *,
    method: str | Sequence[str] = ("sequential", "replay"),
    policy: str = "flow",
    tasks: int | None = None,
    seeds: int = 3,
    order: int | None = None,
    memory: float = 0.1,
    episodes: int = 200,
    steps: int | None = None,
    rollouts: int = 50,
    checkpoints: int = 10,
    singles: bool = True,
    recovery: bool = True,
    cluster: str | None = None,
    device: str = "auto",
    workspace: str | Path = DEFAULT,
    seed: int = 0,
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
    check_count("seed", seed, 0, MAX_SEED - 1000)
    check_count("seeds", seeds, 1, 1000)
    check_count("order", order or 0, 0, MAX_SEED)
    check_range("memory", memory, 0, 1)
    check_count("episodes", episodes, 1, MAX_EPISODES)
    check_count("rollouts", rollouts, 1, MAX_EPISODES)
    check_count("checkpoints", checkpoints, 1, 1000)
    words = config.within(overrides, *_SECTIONS)
    opened = Workspace(workspace)
    found = open_suite(opened, suite, [word for word in overrides if word not in words])
    count = min(_TASKS, len(found.tasks)) if tasks is None else tasks
    check_count("tasks", count, 1, len(found.tasks))
    words += [] if steps is None else [f"train.steps={steps}"]
    methods = [*dict.fromkeys(map(str, [method] if isinstance(method, str | Path) else method))]
    candidates = _candidates(methods, policy, memory, words)
    contested = {name: some for name, some in candidates.items() if len(some) > 1}
    if contested and not found.tuning:
        raise InputError(f"To tune, give the suite {found.name} a list of `tuning` tasks.")
    reported, tuning = found.tasks[:count], found.tuning[: count if contested else 0]

    scoring = Scoring(found.robot, rollouts, min(_GLANCES, rollouts), checkpoints)
    with spread(cluster, found.workspace, workers, device) as spread_over:
        demonstrations = found.demonstrations([*reported, *tuning], episodes, spread_over)
        course = Course(found.workspace, demonstrations, scoring, device, spread_over)
        scores, winners = _tune(course, contested, tuning, seed) if contested else ({}, {})
        entrants = {name: winners.get(name, some[0]) for name, some in candidates.items()}
        orders = {
            n: in_order(reported, n if order is None else order) for n in range(seed, seed + seeds)
        }
        results = _compare(course, entrants, orders, singles, recovery)

    key = fingerprint({name: [run.versions for run in each.runs] for name, each in results.items()})
    report = opened.path / "reports" / f"bench-{as_name(found.name)}-{key[:6]}.html"
    benched = Benched(found.name, rollouts, memory, results, scores, found.workspace, report)
    setup = {"policy": Path(policy).stem, "episodes": episodes}
    setup["steps"] = next(iter(entrants.values())).train.settings["steps"]
    page = render(
        "bench.html", bench=benched, tasks=reported, setup=setup, shown=shown, thresholds=THRESHOLDS
    )
    write_atomically(report, page.encode())
    fields = dataclasses.asdict(benched) | {
        "workspace": str(found.workspace),
        "report": str(report),
    }
    write_record(report.with_suffix(".json"), fields)
    return benched


def _compare(
    course: Course,
    entrants: Mapping[str, Entrant],
    orders: Mapping[int, Sequence[Task]],
    singles: bool,
    recovery: bool,
) -> dict[str, BenchMethod]:
    lives = {
        (name, seed): Life(entrant, tasks, seed, recovery and not entrant.starts_again)
        for name, entrant in entrants.items()
        for seed, tasks in orders.items()
    }
    alone = {
        (name, seed, task.name): Life(_single(life.entrant), [task], seed)
        for (name, seed), life in lives.items()
        for task in (life.tasks if singles and not life.entrant.starts_again else ())
    }
    every = course.live([*lives.values(), *alone.values()], "Benchmark")
    lived: dict[object, Lived] = dict(zip([*lives, *alone], every, strict=True))
    results = {}
    for name, entrant in entrants.items():
        runs = [
            run_of(lived[name, seed], {k[2]: lived[k] for k in alone if k[:2] == (name, seed)})
            for seed in orders
        ]
        results[name] = summed_up(runs, entrant.chosen)
    return dict(sorted(results.items(), key=lambda pair: -pair[1].final.value))


def _single(entrant: Entrant) -> Entrant:
    """Plain training, with the policy's own optimiser."""
    plain = config.compose(method="sequential", policy=entrant.policy.name)["method"]
    return Entrant(plain, entrant.policy, entrant.train)


def _tune(
    course: Course, candidates: Mapping[str, Sequence[Entrant]], tasks: Sequence[Task], seed: int
) -> tuple[dict[str, dict[str, float]], dict[str, Entrant]]:
    """Returns every candidate's score, and each method's best that did not diverge."""
    names = [name for name, some in candidates.items() for _ in some]
    lives = [
        Life(each, tasks, seed, may_diverge=True) for some in candidates.values() for each in some
    ]
    scores: dict[str, dict[str, float]] = {name: {} for name in candidates}
    sound: dict[str, list[tuple[float, Entrant]]] = {name: [] for name in candidates}
    for name, lived in zip(names, course.live(lives, "Tuning"), strict=True):
        words, score = " ".join(lived.life.entrant.chosen), 0.0
        if diverged(lived.stages):
            _log.warning("%s diverged with %s, which is out.", name, words)
        else:
            result = summed_up([run_of(lived, {})])
            both = result.final.value, (result.auc or result.final).value
            score = float(statistics.harmonic_mean(both))
            sound[name].append((score, lived.life.entrant))
        scores[name][words] = score
    for name in (name for name, some in sound.items() if not some):
        raise InputError(f"{name} diverged with every candidate. Try milder ones, or leave it out.")
    return scores, {name: max(some, key=lambda each: each[0])[1] for name, some in sound.items()}


def _candidates(
    methods: Sequence[str], policy: str, memory: float, overrides: Sequence[str]
) -> dict[str, list[Entrant]]:
    """An override of `method` goes to those that have its key. All are built, to refuse early."""
    if not methods:
        raise InputError("Name at least one method=.")
    config.registered("policy", policy)
    candidates, known = dict[str, list[Entrant]](), set[str]()
    for method in methods:
        plain = config.compose(method=method, policy=policy)["method"]
        if plain.name in candidates:
            raise InputError(f"Two methods are named {plain.name}. Rename one's file.")
        if plain.node.get("practises"):
            raise InputError(
                f"{plain.name} learns from practice, and a suite has only demonstrations."
            )
        known |= (keys := config.keys_of("method", plain))
        pinned = _pinned(plain) if len(methods) > 1 else ()
        own = [
            w for w in overrides if section_of(w) != "method" or w[0] == "+" or key_of(w) in keys
        ]
        own = [word for word in own if not key_of(word).startswith(pinned)]
        if "method.keeper.share" in keys and not plain.node.get("from_scratch"):
            own.insert(0, f"method.keeper.share={memory:.12f}")
        swept = {word: each for word in own if len(each := _values(word)) > 1}
        for key in map(key_of, swept):
            if key.startswith(("train.steps", "train.length", "train.batch_size")):
                raise InputError(
                    f"All methods get the same {key}, so it cannot be tuned. Give one."
                )
        if math.prod(map(len, swept.values())) > _MAX_CANDIDATES:
            raise InputError(f"That is over {_MAX_CANDIDATES} candidates. Tune fewer values.")
        candidates[plain.name] = []
        for chosen in itertools.product(*swept.values()):
            words = [*(word for word in own if word not in swept), *chosen]
            parts = config.compose(words, method=method, policy=policy, train=None)
            schedule = TrainConfig.of(0, parts["train"].settings)
            check_count("steps", schedule.steps, 1, 10**9)
            if schedule.minutes is not None:
                raise InputError("Methods are compared at equal steps. Give steps=, not minutes.")
            parts["method"]()
            candidates[plain.name].append(Entrant(**parts, chosen=chosen))
    for word in overrides:
        if section_of(word) == "method" and word[0] != "+" and key_of(word) not in known:
            raise unknown_name("key", key_of(word), known)
    return candidates


def _pinned(method: config.Config) -> tuple[str, ...]:
    """Returns the keys that make it a baseline, which an override for several methods leaves."""
    if method.node.get("from_scratch"):
        return ("method.keeper.", "method.sampler.")
    return ("method.keeper.",) if method.node.get("keeper", {}).get("budget") == 0 else ()


def _values(override: str) -> list[str]:
    """Returns one override for each value between commas, as a Hydra sweep has them."""
    key, _, value = override.partition("=")
    if value[:1] in ("[", "{", "'", '"'):
        return [override]
    return [*dict.fromkeys(f"{key}={each.strip()}" for each in value.split(","))]
