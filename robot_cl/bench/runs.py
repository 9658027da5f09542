"""Takes methods through sequences of tasks, a stage at a time, skipping what is done."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from robot_cl.bench.stage import Scoring, Stage
from robot_cl.config import Config
from robot_cl.core import Task
from robot_cl.core.text import as_name
from robot_cl.learn.code_digest import code_of
from robot_cl.learn.config import TrainConfig
from robot_cl.learn.plan import Plan
from robot_cl.learn.starting import schedule_for
from robot_cl.parallel import Workers, run_jobs
from robot_cl.progress import progress_bar
from robot_cl.store import Episode
from robot_cl.store.files import read_record
from robot_cl.workspace.versions import VersionStore, fingerprint

FORGOTTEN = 0.1
"""A task is forgotten once it has lost more success than this, and recovered once it has not."""
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entrant:
    """A method with all its settings."""

    method: Config
    policy: Config
    train: Config
    chosen: Sequence[str] = ()
    """The overrides that tuning picked for it."""

    @property
    def starts_again(self) -> bool:
        """Such a method is trained once, on all tasks."""
        return bool(self.method.node.get("from_scratch"))

    @functools.cached_property
    def key(self) -> list[Any]:
        return [
            self.method.node,
            self.policy.node,
            TrainConfig.of(0, self.train.settings).recipe,
            self.train.settings["length"],
            code_of(self.method, self.policy),
        ]


@dataclass(frozen=True)
class Life:
    entrant: Entrant
    tasks: Sequence[Task]
    seed: int
    tests_recovery: bool = False
    may_diverge: bool = False

    @property
    def stages(self) -> range:
        return range(len(self.tasks) - 1 if self.entrant.starts_again else 0, len(self.tasks))


@dataclass(frozen=True)
class Lived:
    life: Life
    versions: list[str]
    stages: list[dict[str, Any]]
    """As each `Stage` wrote it. One that diverged is the last."""
    recovery: dict[str, Any] | None


def diverged(stages: Sequence[Mapping[str, Any]]) -> bool:
    return any("diverged" in stage for stage in stages)


@dataclass(frozen=True)
class Course:
    """What all lives of a benchmark share."""

    workspace: Path
    demonstrations: Mapping[str, Sequence[Episode]]
    scoring: Scoring
    device: str
    workers: Workers

    def live(self, lives: Sequence[Life], description: str) -> list[Lived]:
        """The stages of one wave do not depend on each other."""
        total = sum(len(life.stages) + life.tests_recovery for life in lives)
        names = {self._name(life, number) for life in lives for number in life.stages}
        if kept := len(names.intersection(VersionStore(self.workspace).names())):
            _log.info("%d of %d trainings are kept from an earlier run.", kept, len(names))
        with progress_bar(description, total, "trainings") as bar:
            for wave in range(max(len(life.stages) for life in lives)):
                due = [life for life in lives if wave < len(life.stages)]
                going = [
                    life
                    for life in due
                    if not (life.may_diverge and diverged(self._results(life, wave)))
                ]
                bar.update(len(due) - len(going))
                self._finish([self._stage(each, each.stages[wave]) for each in going], bar.update)
            recoveries = [life.tests_recovery and self._recovery(life) for life in lives]
            bar.update(recoveries.count(None))
            self._finish([stage for stage in recoveries if stage], bar.update)
        return [
            Lived(
                life,
                [self._name(life, number) for number in life.stages],
                self._results(life),
                {"task": again.plan.task, "until": again.until, **read_record(again.path)}
                if again
                else None,
            )
            for life, again in zip(lives, recoveries, strict=True)
        ]

    def _finish(self, stages: Sequence[Stage], on_done: Callable[[int], object]) -> None:
        left = {stage.path: stage for stage in stages if not stage.path.exists()}
        on_done(len(stages) - len(left))
        run_jobs([*left.values()], self.workers, lambda _: on_done(1))

    def _results(self, life: Life, count: int | None = None) -> list[dict[str, Any]]:
        """Of all its stages, or of the first `count`."""
        results = []
        for number in life.stages[:count]:
            results.append(read_record(self._stage(life, number).path))
            if diverged(results):
                break
        return results

    def _name(self, life: Life, number: int | str) -> str:
        """It changes with all that decides a result, so that results never mix."""
        tasks = [(task.name, len(self.demonstrations[task.name])) for task in life.tasks]
        curve = self.scoring.glances, self.scoring.checkpoints
        key = fingerprint({"": [life.entrant.key, tasks, life.seed, curve]})
        place = number + 1 if isinstance(number, int) else number
        return f"{as_name(life.entrant.method.name)}-s{life.seed}-{key[:8]}-{place}"

    def _stage(self, life: Life, number: int) -> Stage:
        entrant, learned = life.entrant, life.tasks[: number + 1]
        store = VersionStore(self.workspace)
        lineage = [store.get(self._name(life, each)) for each in life.stages if each < number]
        episodes = [episode for task in learned for episode in self.demonstrations[task.name]]
        new = self.demonstrations[learned[-1].name]
        schedule = schedule_for(life.seed, entrant.train, new)
        plan = Plan(
            task=learned[-1].name,
            tasks={task.name: task.instruction for task in learned},
            episodes=episodes,
            parent=lineage[-1] if lineage else None,
            spec=replace(episodes[0].spec, signals=()),
            policy=entrant.policy,
            method=entrant.method,
            schedule=schedule,
            name=self._name(life, number),
        )
        stage = Stage(self.workspace, plan, lineage, life.tasks, self.scoring, self.device)
        return replace(stage, has_curve=not entrant.starts_again, may_diverge=life.may_diverge)

    def _recovery(self, life: Life) -> Stage | None:
        """The last version learns its most forgotten task again, if it has any."""
        scores = [result["scores"] for result in self._results(life)]
        once = {task.name: row[task.name] for task, row in zip(life.tasks, scores, strict=True)}
        task = max(once, key=lambda name: once[name] - scores[-1][name])
        if scores[-1][task] >= (until := round(once[task] - FORGOTTEN, 6)):
            return None
        last = self._stage(life, life.stages[-1])
        parent = VersionStore(self.workspace).get(last.plan.name)
        name = self._name(life, f"again{self.scoring.rollouts}")
        plan = replace(last.plan, task=task, parent=parent, name=name)
        return replace(last, plan=plan, lineage=[*last.lineage, parent], until=until)
