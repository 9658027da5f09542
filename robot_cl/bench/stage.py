"""One job of a benchmark: a version learns one task, and is scored. It may run anywhere."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robot_cl.config import Config
from robot_cl.core import InputError, Policy, Task
from robot_cl.learn.loading import policy_maker
from robot_cl.learn.plan import Plan
from robot_cl.progress import quiet
from robot_cl.rollout.episode import Attempt
from robot_cl.rollout.robots import rollout_config
from robot_cl.rollout.runner import roll_out_quietly, start_seed
from robot_cl.store.files import read_record, write_record
from robot_cl.workspace import Version, Workspace

if TYPE_CHECKING:
    from robot_cl.learn.context import Training

_SAVE_EVERY_S = 5


@dataclass(frozen=True)
class Scoring:
    robot: Config
    rollouts: int
    """The number of rollouts for a task that has been learned."""
    quick_rollouts: int
    """The number for a point of a learning curve, and for a task that is yet to come."""
    checkpoints: int

    def successes(self, policy: Callable[[], Policy], task: Task, count: int) -> int:
        """Counts successes. All versions get the same start states, which no demonstration had."""
        attempts = [Attempt(task, start_seed("bench", task.name, n), n) for n in range(count)]
        rollout = replace(rollout_config(self.robot), policy=policy)
        [outcomes] = roll_out_quietly([(rollout, attempts)], 1)
        return sum(bool(outcome.success) for outcome in outcomes)


@dataclass(frozen=True)
class Stage:
    workspace: Path
    plan: Plan
    lineage: Sequence[Version]
    """The parent and its ancestors, which a method may use."""
    tasks: Sequence[Task]
    """All the tasks that are scored."""
    scoring: Scoring
    device: str
    has_curve: bool = True
    until: float | None = None
    """If given, the training stops when the curve reaches this success, and is not scored."""
    may_diverge: bool = False
    """Whether divergence is a result, as in tuning, and not an error."""

    @property
    def path(self) -> Path:
        return self.workspace / "stages" / f"{self.plan.name}-{self.scoring.rollouts}.json"

    def __call__(self) -> None:
        """Writes its result to `path`."""
        from robot_cl.learn.hardware import Hardware
        from robot_cl.learn.loop import DivergedError
        from robot_cl.learn.run import torch_settings
        from robot_cl.learn.train import train_candidate

        opened, plan = Workspace(self.workspace), self.plan
        hardware, version = Hardware(self.device, plan.schedule.precision), None
        with quiet(), torch_settings(plan.schedule.seed, 1):
            curve = _Curve(self)
            try:
                with contextlib.suppress(_ReachedError):
                    version = train_candidate(opened, plan, hardware, 1, curve.watch)
            except DivergedError as error:
                if self.may_diverge:
                    return write_record(self.path, {"diverged": True})
                raise InputError(
                    f"{plan.method.name} failed on {plan.task}, with seed {plan.schedule.seed}. "
                    f"{error} Or leave it out: the finished trainings are kept."
                ) from error
            result: dict[str, Any] = curve.finish()
            if version is not None and self.until is None:
                result |= self._scored(opened, version)
        write_record(self.path, result)

    def _scored(self, workspace: Workspace, version: Version) -> dict[str, Any]:
        policy = policy_maker(workspace.versions, version, self.device)
        scoring, scores = self.scoring, {}
        for task in self.tasks:
            count = scoring.rollouts if task.name in version.tasks else scoring.quick_rollouts
            scores[task.name] = scoring.successes(policy, task, count) / count
        return {
            "scores": scores,
            "memory_frames": version.config["memory_frames"],
            "frames": version.config["frames"][version.task],
            "model_bytes": len(workspace.versions.weights(version.name)),
        }


class _ReachedError(Exception):
    """Ends a training once it has reached the wanted success."""


class _Curve:
    """Scores the new task during training, and times the training. It survives an interruption."""

    def __init__(self, stage: Stage) -> None:
        self._stage, self._since = stage, time.process_time()
        self._path = stage.path.with_name(f"{stage.plan.name}.curve.json")
        stored = read_record(self._path) if self._path.exists() else {"success": {}, "cpu_s": {}}
        self._success: dict[str, float] = stored["success"]
        self._cpu_s: dict[str, float] = stored["cpu_s"]
        """The total CPU time up to each step."""
        self._spent: float | None = None
        steps, count = stage.plan.schedule.steps, stage.scoring.checkpoints
        self._marks = [max(steps * n // count, 1) for n in range(count + 1)]
        if stage.until is None:  # The scores of this version and its parent are the ends.
            self._marks = self._marks[bool(stage.lineage) : -1] if stage.has_curve else []
        else:
            self._marks = self._marks[1:]

    def watch(self, training: "Training", done: int) -> dict[str, float]:
        stage, figures = self._stage, {}
        if self._spent is None:
            self._spent = max((s for n, s in self._cpu_s.items() if int(n) < done), default=0.0)
        if done in self._marks:
            self._save(done)
            [task] = (each for each in stage.tasks if each.name == stage.plan.task)
            count = stage.scoring.quick_rollouts
            with training.testing():
                successes = stage.scoring.successes(lambda: training.policy, task, count)
            self._success[str(done)] = figures["success"] = successes / count
            self._since = time.process_time()
        if figures or time.process_time() - self._since > _SAVE_EVERY_S:
            self._save(done)
        if figures and stage.until is not None and figures["success"] >= stage.until:
            raise _ReachedError
        return figures

    def finish(self) -> dict[str, Any]:
        if self._spent is not None:  # Or else an earlier run has done all the training.
            self._save(self._stage.plan.schedule.steps)
        points = [[n, self._success[str(n)]] for n in self._marks if str(n) in self._success]
        return {"curve": points, "cpu_s": max(self._cpu_s.values(), default=0.0)}

    def _save(self, done: int) -> None:
        now = time.process_time()
        self._cpu_s[str(done)] = self._spent = (self._spent or 0.0) + now - self._since
        self._since = now
        write_record(self._path, {"success": self._success, "cpu_s": self._cpu_s})
