"""The page that shows where each request went, and why."""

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
from robot_cl.rollout.inference_log import InferenceLog, Usage
from robot_cl.store import Episode
from robot_cl.store.files import write_atomically
from robot_cl.store.layout import DECISIONS
from robot_cl.workspace.workspace import Workspace

_WORST = 10
_MAX_ROWS = 3000


@dataclass(frozen=True)
class EpisodeLog:
    """One episode."""

    title: str
    success: bool | None
    inference_log: InferenceLog
    score: float | None = None


@dataclass(frozen=True)
class _Bar:
    backend: str
    start: float
    end: float
    is_used: bool
    about: str


def render_inference_report(
    setup: str, scores: Mapping[str, Score], episodes: Sequence[EpisodeLog], sweep: Sweep | None
) -> str:
    inference_logs = [each.inference_log for each in episodes]
    reasons = Counter(
        (each.action, each.backend, re.sub(r"(?<![\w.])\d+(\.\d+)?", "…", each.reason))
        for inference_log in inference_logs
        for each in inference_log.decisions
    )
    starved_first = sorted(episodes, key=lambda each: -len(each.inference_log.starved))
    shown, rest = starved_first[:_WORST], starved_first[_WORST:]
    shown += [rest[place] for place in sorted({len(rest) // 2, len(rest) - 1}) if rest]
    return render(
        "inference_report.html",
        setup=setup,
        scores=scores,
        usage=Usage.of(inference_logs) if inference_logs else None,
        reasons=reasons.most_common(40),
        count=len(episodes),
        episodes=[(each, _bars(each.inference_log)) for each in shown if each.inference_log.times],
        max_rows=_MAX_ROWS,
        sweep=sweep,
        Score=Score,
    )


def _bars(inference_log: InferenceLog) -> list[_Bar]:
    """A run that was not used is drawn until its request ended some other way."""
    ends = {
        (d.request, d.backend): d for d in inference_log.decisions if d.action in ("answer", "fail")
    }
    over = {d.request: d.time for d in inference_log.decisions if d.action in ("answer", "drop")}
    bars = []
    for run in inference_log.decisions[:_MAX_ROWS]:
        if run.action in RUNS:
            end = ends.get((run.request, run.backend))
            until = end.time if end else over.get(run.request, inference_log.times[-1])
            about = f"{run.action}: {run.reason}" + (f"; {end.action} {end.reason}" if end else "")
            is_used = end is not None and end.action == "answer"
            bars.append(_Bar(run.backend, run.time, max(until, run.time), is_used, about))
    return bars


def told(episode: Episode) -> EpisodeLog:
    times, holds = episode.read("steps/time"), episode.read("steps/hold")
    starved = times[holds == Hold.NO_FRESH_ACTION]
    inference_log = InferenceLog(times.tolist(), starved.tolist(), episode.decisions())
    return EpisodeLog(f"{episode.labels.task}, {episode.id}", episode.labels.success, inference_log)


def scores_of(tasks: Sequence[str], episodes: Sequence[EpisodeLog]) -> dict[str, Score]:
    """Takes each episode's task."""
    judged: dict[str, list[bool]] = {}
    for task, episode in zip(tasks, episodes, strict=True):
        if episode.success is not None:
            judged.setdefault(task, []).append(episode.success)
    return {name: Score(sum(successes), len(successes)) for name, successes in judged.items()}


def write_report(
    workspace: Workspace,
    name: str,
    setup: str,
    scores: Mapping[str, Score],
    episodes: Sequence[EpisodeLog],
    sweep: Sweep | None = None,
) -> Path:
    path = workspace.path / "reports" / f"{name}.html"
    write_atomically(path, render_inference_report(setup, scores, episodes, sweep).encode())
    return path


def report_on(workspace: Workspace, stored: Sequence[Episode]) -> dict[str, Any]:
    """Writes the report, and returns a result's fields that tell of it."""
    scheduled = [each for each in stored if DECISIONS in each.layout.arrays]
    if not scheduled:
        raise InputError("None of these episodes has decisions. Only those run with backends do.")
    episodes = [told(each) for each in scheduled]
    scores = scores_of([each.labels.task for each in scheduled], episodes)
    path = write_report(workspace, "inference", "Recorded episodes.", scores, episodes)
    return {"inference": Usage.of([each.inference_log for each in episodes]), "report": path}
