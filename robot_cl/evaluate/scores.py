"""Sums up evaluated episodes by task."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from robot_cl.core.text import table
from robot_cl.evaluate.aggregates import Estimate, estimate_mean, format_estimate
from robot_cl.evaluate.inference_report import EpisodeLog, success_by_task, write_report
from robot_cl.evaluate.metrics import Score, with_interval
from robot_cl.evaluate.sweep import Sweep
from robot_cl.rollout.inference_log import Usage
from robot_cl.workspace.workspace import Workspace


@dataclass(frozen=True)
class TaskScore:
    successes: int
    episodes: int
    interval: tuple[float, float]
    """The 95% Wilson interval of the success rate."""
    score: float | None = None
    """The mean of the simulator's own score for each episode, if it gives one."""
    score_interval: tuple[float, float] | None = None
    """The 95% bootstrap interval of `score`. It is None for a single episode."""

    @classmethod
    def of(cls, success: Score, scores: Sequence[float] = ()) -> "TaskScore":
        if not scores:
            return cls(success.successes, success.episodes, success.interval)
        mean = estimate_mean(scores)
        return cls(success.successes, success.episodes, success.interval, mean.value, mean.interval)


@dataclass(frozen=True)
class Scores:
    version: str
    tasks: dict[str, TaskScore]
    inference: Usage | None = None
    """What the back ends did, if a scheduler got the action chunks."""
    sweep: Sweep | None = None
    report: Path | None = None

    def table(self) -> str:
        header = [f"{self.version} on", "successes", "rate (95% interval)"]
        rows = [
            [name, f"{s.successes}/{s.episodes}", with_interval(Score(s.successes, s.episodes))]
            for name, s in self.tasks.items()
        ]
        if any(task.score is not None for task in self.tasks.values()):
            header.append("score (95% interval)")
            for row, task in zip(rows, self.tasks.values(), strict=True):
                score = None if task.score is None else Estimate(task.score, task.score_interval)
                row.append(format_estimate(score, digits=3))
        return table(header, rows)


def summarize(
    workspace: Workspace,
    version: str,
    setup: str,
    episodes: Sequence[EpisodeLog],
    sweep: Sweep | None = None,
) -> Scores:
    """Scores each task. If there were back ends or a sweep, it writes a report about `setup`."""
    success, tasks = success_by_task(episodes), {}
    for name in success:
        scores = [e.score for e in episodes if e.task == name and e.score is not None]
        tasks[name] = TaskScore.of(success[name], scores)
    scheduled = [episode for episode in episodes if episode.inference_log.times]
    if not scheduled and sweep is None:
        return Scores(version, tasks)
    usage = Usage.of([episode.inference_log for episode in scheduled]) if scheduled else None
    report = write_report(workspace, "eval", setup, success, scheduled, sweep)
    return Scores(version, tasks, usage, sweep, report)
