"""Tunes each method on the tuning tasks, and compares the methods on the reported tasks."""

import logging
import statistics
from collections.abc import Mapping, Sequence

from robot_cl import config
from robot_cl.bench.methods import MethodConfig
from robot_cl.bench.result import BenchMethod, run_of, summed_up
from robot_cl.bench.runs import BenchRunner, RunSpec, diverged
from robot_cl.core import InputError, Task

_log = logging.getLogger(__name__)


def tune(
    runner: BenchRunner,
    candidates: Mapping[str, Sequence[MethodConfig]],
    tasks: Sequence[Task],
    seed: int,
) -> tuple[dict[str, MethodConfig], dict[str, dict[str, float]]]:
    """Returns each method's best config, and the scores of those that had more than one."""
    best = {name: some[0] for name, some in candidates.items()}
    specs = [
        (name, RunSpec(each, tasks, seed, may_diverge=True))
        for name, some in candidates.items()
        for each in some
        if len(some) > 1
    ]
    if not specs:
        return best, {}
    scores: dict[str, dict[str, float]] = {name: {} for name, _ in specs}
    best_score: dict[str, float] = {}
    records = runner.run([spec for _, spec in specs], "Tuning")
    for (name, spec), record in zip(specs, records, strict=True):
        words, score = " ".join(spec.config.chosen), 0.0
        if diverged(record.stages):
            _log.warning("%s diverged with %s, so that candidate is dropped.", name, words)
        else:
            result = summed_up([run_of(record, {})])
            both = result.final.value, (result.auc or result.final).value
            score = float(statistics.harmonic_mean(both))
            if score > best_score.get(name, -1):
                best[name], best_score[name] = spec.config, score
        scores[name][words] = score
    for name in scores:
        if name not in best_score:
            raise InputError(f"{name} diverged with every candidate. Try milder ones, or drop it.")
    return best, scores


def compare(
    runner: BenchRunner,
    configs: Mapping[str, MethodConfig],
    orders: Mapping[int, Sequence[Task]],
    *,
    singles: bool,
    recovery: bool,
) -> dict[str, BenchMethod]:
    """Runs every method with every seed of `orders`, and returns the best method first."""
    specs: dict[tuple[str, int, str | None], RunSpec] = {
        (name, seed, None): RunSpec(each, tasks, seed, recovery and not each.from_scratch)
        for name, each in configs.items()
        for seed, tasks in orders.items()
    }
    for (name, seed, _), spec in list(specs.items()):
        if singles and not spec.config.from_scratch:
            plain = _single_task(spec.config)
            specs |= {(name, seed, task.name): RunSpec(plain, [task], seed) for task in spec.tasks}
    records = dict(zip(specs, runner.run([*specs.values()], "Benchmark"), strict=True))
    results = {}
    for name, each in configs.items():
        runs = []
        for seed in orders:
            alone = {key[2]: records[key] for key in specs if key[:2] == (name, seed) and key[2]}
            runs.append(run_of(records[name, seed, None], alone))
        results[name] = summed_up(runs, each.chosen)
    return dict(sorted(results.items(), key=lambda pair: -pair[1].final.value))


def _single_task(method: MethodConfig) -> MethodConfig:
    """Returns plain training, with the policy's own optimiser."""
    plain = config.compose(method="sequential", policy=method.policy.name)["method"]
    return MethodConfig(plain, method.policy, method.train)
