"""What `eval` returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from robot_cl.core.text import table
from robot_cl.evaluate.aggregates import estimate_mean
from robot_cl.evaluate.inference_report import EpisodeLog, scores_of, write_report
from robot_cl.evaluate.metrics import Score, with_interval
from robot_cl.evaluate.sweep import Sweep
from robot_cl.gate.evidence import GateReport
from robot_cl.gate.twin import Agreement
from robot_cl.rollout.inference_log import Usage
from robot_cl.workspace.workspace import Workspace


@dataclass(frozen=True)
class TaskScore:
    successes: int
    episodes: int
    interval: tuple[float, float]
    """Wilson's, at 95%."""
    score: float | None = None
    """The mean of the simulator's own score of each episode, if it has one."""
    score_interval: tuple[float, float] | None = None
    """A bootstrap's, at 95%. None for a single episode."""


@dataclass(frozen=True)
class Evaluation:
    version: str
    tasks: dict[str, TaskScore]
    gate: GateReport | None = None
    """If two versions were compared on a robot."""
    promoted: bool = False
    agreement: Agreement | None = None
    """Of a twin with the robot."""
    inference: Usage | None = None
    """With `network` or `backends`."""
    sweep: Sweep | None = None
    report: Path | None = None

    @property
    def status(self) -> int:
        """The command's exit status."""
        return self.gate.status if self.gate else 0

    def __str__(self) -> str:
        header = [f"{self.version} on", "successes", "rate (95% interval)"]
        rows = [
            [name, f"{s.successes}/{s.episodes}", with_interval(Score(s.successes, s.episodes))]
            for name, s in self.tasks.items()
        ]
        if any(each.score is not None for each in self.tasks.values()):
            header.append("score (95% interval)")
            for row, each in zip(rows, self.tasks.values(), strict=True):
                row.append(_shown_score(each))
        parts = [table(header, rows)]
        more = self.gate, self.agreement, self.inference, self.sweep
        parts += [str(part) for part in more if part is not None]
        if self.report is not None:
            parts.append(f"Report: {self.report}")
        if self.promoted:
            parts.append(f"{self.version} is promoted, and is now current.")
        elif self.gate is not None and self.gate.verdict == "undecided":
            parts.append("The gate is undecided. Repeat the command: its trials add up.")
        elif self.gate is not None and self.gate.verdict == "pass":
            parts.append(f"To use it: robot-cl promote version={self.version}")
        return "\n\n".join(parts)


def evaluation_of(
    workspace: Workspace,
    version: str,
    setup: str,
    tasks: Sequence[str],
    episodes: Sequence[EpisodeLog],
    sweep: Sweep | None,
) -> Evaluation:
    """Takes each episode's task."""
    scores = scores_of(tasks, episodes)
    own: dict[str, list[float]] = {name: [] for name in scores}
    for name, episode in zip(tasks, episodes, strict=True):
        if episode.score is not None:
            own[name].append(episode.score)
    scheduled = [each for each in episodes if each.inference_log.times]
    return Evaluation(
        version,
        {name: _task_score(score, own[name]) for name, score in scores.items()},
        inference=Usage.of([each.inference_log for each in scheduled]) if scheduled else None,
        sweep=sweep,
        report=write_report(workspace, "eval", setup, scores, scheduled, sweep)
        if scheduled or sweep
        else None,
    )


def _task_score(successes: Score, own: Sequence[float]) -> TaskScore:
    counted = successes.successes, successes.episodes, successes.interval
    if not own:
        return TaskScore(*counted)
    mean = estimate_mean(own)
    return TaskScore(*counted, mean.value, mean.interval)


def _shown_score(task: TaskScore) -> str:
    if task.score is None:
        return "-"
    interval = " ({:.3f} to {:.3f})".format(*task.score_interval) if task.score_interval else ""
    return f"{task.score:.3f}{interval}"
