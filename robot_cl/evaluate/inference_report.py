"""Writes the report that shows which back end each request went to, and why."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robot_cl.core import Hold, InputError
from robot_cl.evaluate.metrics import Score
from robot_cl.evaluate.report import render
from robot_cl.evaluate.sweep import Sweep
from robot_cl.inference.scheduling.jobs import RUNS
from robot_cl.rollout.episode import Attempt, Outcome
from robot_cl.rollout.inference_log import InferenceLog, Usage
from robot_cl.store import Episode
from robot_cl.store.files import write_atomically
from robot_cl.store.layout import DECISIONS
from robot_cl.workspace.workspace import Workspace

_WORST = 10
_MAX_ROWS = 3000
_NUMBER = re.compile(r"(?<![\w.])\d+(\.\d+)?")


@dataclass(frozen=True)
class EpisodeLog:
    """What a report needs to know about one episode."""

    task: str
    title: str
    success: bool | None
    inference_log: InferenceLog
    score: float | None = None

    @classmethod
    def of_episode(cls, episode: Episode) -> "EpisodeLog":
        times, holds = episode.read("steps/time"), episode.read("steps/hold")
        starved = times[holds == Hold.NO_FRESH_ACTION]
        log = InferenceLog(times.tolist(), starved.tolist(), episode.decisions())
        task = episode.labels.task
        return cls(task, f"{task}, {episode.id}", episode.labels.success, log)

    @classmethod
    def of_outcome(cls, attempt: Attempt, outcome: Outcome) -> "EpisodeLog":
        task, log = attempt.task.name, outcome.inference_log or InferenceLog()
        title = f"{task}, start {attempt.number}"
        return cls(task, title, bool(outcome.success), log, outcome.score)


@dataclass(frozen=True)
class _Bar:
    backend: str
    start: float
    end: float
    is_used: bool
    about: str


def report_on(workspace: Workspace, stored: Sequence[Episode]) -> dict[str, Any]:
    """Writes the report on stored episodes, and returns a result's `inference` and `report`."""
    episodes = [EpisodeLog.of_episode(e) for e in stored if DECISIONS in e.layout.arrays]
    if not episodes:
        raise InputError(
            "None of these episodes has decisions. Only episodes that ran with backends= have them."
        )
    scores = success_by_task(episodes)
    path = write_report(workspace, "inference", "Recorded episodes.", scores, episodes)
    return {"inference": Usage.of([each.inference_log for each in episodes]), "report": path}


def success_by_task(episodes: Sequence[EpisodeLog]) -> dict[str, Score]:
    """Counts each task's successes among the episodes that were judged."""
    judged: dict[str, list[bool]] = {}
    for episode in episodes:
        if episode.success is not None:
            judged.setdefault(episode.task, []).append(episode.success)
    return {name: Score(sum(successes), len(successes)) for name, successes in judged.items()}


def write_report(
    workspace: Workspace,
    name: str,
    setup: str,
    scores: Mapping[str, Score],
    episodes: Sequence[EpisodeLog],
    sweep: Sweep | None = None,
) -> Path:
    """Writes `reports/NAME.html`. It draws the most starved episodes, a median one and the best."""
    logs = [episode.inference_log for episode in episodes]
    reasons = Counter(
        (decision.action, decision.backend, _NUMBER.sub("…", decision.reason))
        for log in logs
        for decision in log.decisions
    )
    starved_first = sorted(episodes, key=lambda each: -len(each.inference_log.starved))
    shown, rest = starved_first[:_WORST], starved_first[_WORST:]
    if rest:
        shown += [rest[index] for index in sorted({len(rest) // 2, len(rest) - 1})]
    page = render(
        "inference_report.html",
        setup=setup,
        scores=scores,
        usage=Usage.of(logs) if logs else None,
        reasons=reasons.most_common(40),
        count=len(episodes),
        episodes=[(each, _bars(each.inference_log)) for each in shown if each.inference_log.times],
        max_rows=_MAX_ROWS,
        sweep=sweep,
        Score=Score,
    )
    path = workspace.path / "reports" / f"{name}.html"
    write_atomically(path, page.encode())
    return path


def _bars(log: InferenceLog) -> list[_Bar]:
    """Returns a bar for each inference. An unanswered one lasts until its request ended."""
    ends = {(d.request, d.backend): d for d in log.decisions if d.action in ("answer", "fail")}
    over = {d.request: d.time for d in log.decisions if d.action in ("answer", "drop")}
    bars = []
    for run in log.decisions[:_MAX_ROWS]:
        if run.action in RUNS:
            end = ends.get((run.request, run.backend))
            until = end.time if end else over.get(run.request, log.times[-1])
            about = f"{run.action}: {run.reason}" + (f"; {end.action} {end.reason}" if end else "")
            is_used = end is not None and end.action == "answer"
            bars.append(_Bar(run.backend, run.time, max(until, run.time), is_used, about))
    return bars
