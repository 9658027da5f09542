"""What `bench` returns, and its report."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from robot_cl.bench import lifelong
from robot_cl.bench.runs import RunRecord
from robot_cl.core import Task
from robot_cl.core.text import as_name, table
from robot_cl.evaluate import aggregates
from robot_cl.evaluate.aggregates import THRESHOLDS, Estimate, estimate, format_estimate
from robot_cl.evaluate.report import render
from robot_cl.store.files import write_atomically, write_record
from robot_cl.workspace.versions import fingerprint


@dataclass(frozen=True)
class BenchRun:
    """One seed of one method. A method from scratch has only the last row, and no curves."""

    seed: int
    tasks: list[str]
    """In the order learned."""
    versions: list[str]
    matrix: list[list[float]]
    """Row i holds the success on every task after learning task i."""
    curves: list[list[float]]
    """Each task's success during its own training."""
    singles: list[list[float]]
    """The same for a policy that learns only that task."""
    cpu_s: list[float]
    """The CPU time of each training, without its rollouts."""
    memory_frames: int
    """The size of the replay buffer in the last training."""
    memory_share: float | None
    """The largest replay buffer of any stage, as a fraction of the earlier tasks' frames."""
    model_bytes: int
    """The last version's trained weights, with the state that its method keeps."""
    forgotten: str | None
    recovery_steps: int | None
    """Steps to relearn `forgotten`. 0 if no task was forgotten, None if untested or not reached."""


@dataclass(frozen=True)
class BenchMethod:
    """Success and LIBERO's figures are means over tasks and runs."""

    chosen: list[str]
    """The overrides that did best on the tuning tasks."""
    runs: list[BenchRun]
    final: Estimate
    iqm: Estimate
    profile: list[Estimate]
    """The fraction of final scores above 0, 0.05, ... 1."""
    just_learned: Estimate | None
    fwt: Estimate | None
    nbt: Estimate | None
    auc: Estimate | None
    lifelong: dict[str, float | None]

    @property
    def so_far(self) -> list[float]:
        """After each task, the mean success on all tasks learned so far."""
        matrix = np.mean([run.matrix for run in self.runs], axis=0)
        return [float(row[: stage + 1].mean()) for stage, row in enumerate(matrix)]

    @property
    def cpu_s(self) -> float:
        """The mean CPU time per task."""
        return float(np.mean([sum(run.cpu_s) / len(run.tasks) for run in self.runs]))


@dataclass(frozen=True)
class Benched:
    suite: str
    rollouts: int
    memory: float
    methods: dict[str, BenchMethod]
    """The best final success first."""
    tuning: dict[str, dict[str, float]]
    """By method and candidate: the harmonic mean of final success and AUC, on the tuning tasks."""
    workspace: Path
    """It holds the demonstrations, versions and curves."""
    report: Path

    @property
    def unfair(self) -> list[str]:
        """A warning for each method that kept more frames than `memory` allows."""
        kept = {n: max(run.memory_share or 0 for run in m.runs) for n, m in self.methods.items()}
        return [
            f"{name} kept {share:.0%} of the frames, which is more than the others may."
            for name, share in kept.items()
            if share > self.memory + 1e-9
        ]

    def __str__(self) -> str:
        rows = [
            (
                name,
                *map(format_estimate, (m.final, m.iqm)),
                *(each and f"{each.value:.2f}" for each in (m.just_learned, m.fwt, m.nbt, m.auc)),
                max(run.memory_frames for run in m.runs),
                f"{m.cpu_s:.0f}",
            )
            for name, m in self.methods.items()
        ]
        header = "final", "IQM", "just learned", "FWT", "NBT", "AUC", "frames kept", "CPU s/task"
        lines = [table((self.suite, *header), rows), "", *self.unfair]
        for name, scores in self.tuning.items():
            best, second, *_ = sorted(scores.values(), reverse=True)
            margin = "a tie, so the first" if best == second else f"the next {second:.2f}"
            lines.append(
                f"Tuned {name}: {' '.join(self.methods[name].chosen)} ({best:.2f}; {margin})"
            )
        lines.append(f"Curves: tensorboard --logdir {self.workspace / 'curves'}")
        return "\n".join([*lines, f"Report: {self.report}"])


def report_path(workspace: Path, suite: str, methods: Mapping[str, BenchMethod]) -> Path:
    key = fingerprint({name: [run.versions for run in each.runs] for name, each in methods.items()})
    return workspace / "reports" / f"bench-{as_name(suite)}-{key[:6]}.html"


def write_report(result: Benched, tasks: Sequence[Task], **setup: object) -> None:
    """Writes the result as HTML and as JSON. `setup` holds `policy`, `episodes` and `steps`."""
    helpers = {"format_estimate": format_estimate, "thresholds": THRESHOLDS}
    page = render("bench.html", bench=result, tasks=tasks, setup=setup, **helpers)
    write_atomically(result.report, page.encode())
    paths = {"workspace": str(result.workspace), "report": str(result.report)}
    write_record(result.report.with_suffix(".json"), asdict(result) | paths)


def run_of(record: RunRecord, singles: Mapping[str, RunRecord]) -> BenchRun:
    tasks = [task.name for task in record.spec.tasks]
    stages, recovery = record.stages, record.recovery
    seen = np.cumsum([stage["frames"] for stage in stages]).tolist()
    shares = [stage["memory_frames"] / n for stage, n in zip(stages[1:], seen, strict=False)]
    has_curves, steps = not record.spec.config.from_scratch, None
    if recovery is not None:
        steps = next((int(n) for n, rate in recovery["curve"] if rate >= recovery["until"]), None)
    return BenchRun(
        seed=record.spec.seed,
        tasks=tasks,
        versions=record.versions,
        matrix=[[stage["scores"][task] for task in tasks] for stage in stages],
        curves=_curves(record) if has_curves else [],
        singles=[_curves(singles[task])[0] for task in tasks if has_curves and singles],
        cpu_s=[stage["cpu_s"] for stage in stages],
        memory_frames=stages[-1]["memory_frames"],
        memory_share=max(shares, default=None),
        model_bytes=stages[-1]["model_bytes"],
        forgotten=recovery["task"] if recovery else None,
        recovery_steps=0 if record.spec.tests_recovery and not recovery else steps,
    )


def summed_up(runs: Sequence[BenchRun], chosen: Sequence[str] = ()) -> BenchMethod:
    """Aggregates one method's runs, which may differ in their order of tasks."""
    columns: dict[str, list[object]] = {}
    metrics: dict[str, list[float]] = {}
    for run in runs:
        matrix, curves = np.array(run.matrix), np.array(run.curves)
        figures = {"final": matrix[-1]}
        if run.curves:
            figures |= {"just_learned": matrix.diagonal(), **lifelong.libero(matrix, curves)}
            singles = np.array(run.singles) if run.singles else None
            for name, value in lifelong.l2metrics(matrix, curves, singles).items():
                metrics.setdefault(name, []).extend([] if value is None else [value])
        for name, values in figures.items():
            columns.setdefault(name, []).append(values[np.argsort(run.tasks)])
    means = {name: estimate(np.array(rows)) for name, rows in columns.items()}
    final = np.array(columns["final"])
    return BenchMethod(
        [*chosen],
        [*runs],
        means["final"],
        estimate(final, aggregates.iqm),
        aggregates.profile(final),
        **{name: means.get(name) for name in ("just_learned", "fwt", "nbt", "auc")},
        lifelong={name: float(np.mean(each)) if each else None for name, each in metrics.items()},
    )


def _curves(record: RunRecord) -> list[list[float]]:
    curves, before = [], dict[str, float]()
    for task, stage in zip(record.spec.tasks, record.stages, strict=True):
        start = [before[task.name]] if before else []
        curves.append([*start, *(rate for _, rate in stage["curve"]), stage["scores"][task.name]])
        before = stage["scores"]
    return curves
