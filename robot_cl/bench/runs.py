"""Takes methods through sequences of tasks, a stage at a time, skipping what is done."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from robot_cl.bench.methods import MethodConfig
from robot_cl.bench.stage import Scoring, Stage
from robot_cl.core import Task
from robot_cl.core.text import as_name
from robot_cl.learn.plan import Plan
from robot_cl.learn.starting import schedule_for
from robot_cl.parallel import Workers, run_jobs
from robot_cl.progress import progress_bar
from robot_cl.store import Episode
from robot_cl.store.files import read_record
from robot_cl.workspace.versions import VersionStore, fingerprint

FORGOTTEN = 0.1
"""A task is forgotten if its success fell by more than this, and recovered once within it."""
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunSpec:
    """One method that learns a sequence of tasks, with one seed."""

    config: MethodConfig
    tasks: Sequence[Task]
    seed: int
    tests_recovery: bool = False
    may_diverge: bool = False

    @property
    def stages(self) -> range:
        return range(len(self.tasks) - 1 if self.config.from_scratch else 0, len(self.tasks))


@dataclass(frozen=True)
class RunRecord:
    spec: RunSpec
    versions: list[str]
    stages: list[dict[str, Any]]
    """Each `Stage`'s result. They end at one that diverged."""
    recovery: dict[str, Any] | None


def diverged(stages: Sequence[Mapping[str, Any]]) -> bool:
    return any("diverged" in stage for stage in stages)


@dataclass(frozen=True)
class BenchRunner:
    """Trains and scores the stages of runs. A stage whose result is stored is not repeated."""

    workspace: Path
    demonstrations: Mapping[str, Sequence[Episode]]
    scoring: Scoring
    device: str
    workers: Workers

    def run(self, specs: Sequence[RunSpec], description: str) -> list[RunRecord]:
        """Runs the first stage of all runs in parallel, then the second, and so on."""
        total = sum(len(spec.stages) + spec.tests_recovery for spec in specs)
        names = {self._name(spec, number) for spec in specs for number in spec.stages}
        if kept := len(names.intersection(VersionStore(self.workspace).names())):
            _log.info("%d of %d trainings are kept from an earlier run.", kept, len(names))
        with progress_bar(description, total, "trainings") as bar:
            for wave in range(max(len(spec.stages) for spec in specs)):
                due = [spec for spec in specs if wave < len(spec.stages)]
                going = [
                    spec
                    for spec in due
                    if not (spec.may_diverge and diverged(self._results(spec, wave)))
                ]
                bar.update(len(due) - len(going))
                self._finish([self._stage(each, each.stages[wave]) for each in going], bar.update)
            recoveries = [self._recovery(spec) if spec.tests_recovery else None for spec in specs]
            needed = [stage for stage in recoveries if stage]
            bar.update(sum(spec.tests_recovery for spec in specs) - len(needed))
            self._finish(needed, bar.update)
        return [self._record(spec, stage) for spec, stage in zip(specs, recoveries, strict=True)]

    def _record(self, spec: RunSpec, again: Stage | None) -> RunRecord:
        versions, recovery = [self._name(spec, number) for number in spec.stages], None
        if again is not None:
            recovery = {"task": again.plan.task, "until": again.until, **read_record(again.path)}
        return RunRecord(spec, versions, self._results(spec), recovery)

    def _finish(self, stages: Sequence[Stage], on_done: Callable[[int], object]) -> None:
        left = {stage.path: stage for stage in stages if not stage.path.exists()}
        on_done(len(stages) - len(left))
        run_jobs([*left.values()], self.workers, lambda _: on_done(1))

    def _results(self, spec: RunSpec, count: int | None = None) -> list[dict[str, Any]]:
        """Returns the results of all stages, or of the first `count`."""
        results = []
        for number in spec.stages[:count]:
            results.append(read_record(self._stage(spec, number).path))
            if diverged(results):
                break
        return results

    def _name(self, spec: RunSpec, number: int | str) -> str:
        """Returns a version's name, which hashes all that decides it, so that results never mix."""
        tasks = [(task.name, len(self.demonstrations[task.name])) for task in spec.tasks]
        curve = self.scoring.quick_rollouts, self.scoring.checkpoints
        key = fingerprint({"": [spec.config.key, tasks, spec.seed, curve]})
        suffix = number + 1 if isinstance(number, int) else number
        return f"{as_name(spec.config.method.name)}-s{spec.seed}-{key[:8]}-{suffix}"

    def _stage(self, spec: RunSpec, number: int) -> Stage:
        config, learned = spec.config, spec.tasks[: number + 1]
        store = VersionStore(self.workspace)
        lineage = [store.get(self._name(spec, each)) for each in spec.stages if each < number]
        episodes = [episode for task in learned for episode in self.demonstrations[task.name]]
        new = self.demonstrations[learned[-1].name]
        schedule = schedule_for(spec.seed, config.train, new)
        plan = Plan(
            task=learned[-1].name,
            tasks={task.name: task.instruction for task in learned},
            episodes=episodes,
            parent=lineage[-1] if lineage else None,
            spec=replace(episodes[0].spec, signals=()),
            policy=config.policy,
            method=config.method,
            schedule=schedule,
            name=self._name(spec, number),
        )
        stage = Stage(self.workspace, plan, lineage, spec.tasks, self.scoring, self.device)
        return replace(stage, has_curve=not config.from_scratch, may_diverge=spec.may_diverge)

    def _recovery(self, spec: RunSpec) -> Stage | None:
        """Returns the stage in which the most forgotten task is learned again, if there is one."""
        scores = [result["scores"] for result in self._results(spec)]
        once = {task.name: row[task.name] for task, row in zip(spec.tasks, scores, strict=True)}
        task = max(once, key=lambda name: once[name] - scores[-1][name])
        if scores[-1][task] >= (until := round(once[task] - FORGOTTEN, 6)):
            return None
        last = self._stage(spec, spec.stages[-1])
        parent = VersionStore(self.workspace).get(last.plan.name)
        name = self._name(spec, f"again{self.scoring.rollouts}")
        plan = replace(last.plan, task=task, parent=parent, name=name)
        return replace(last, plan=plan, lineage=[*last.lineage, parent], until=until)
