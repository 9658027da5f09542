"""The page that shows where each request went, and why."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from robot_cl.evaluate.metrics import Score
from robot_cl.evaluate.report import render
from robot_cl.evaluate.sweep import Sweep
from robot_cl.evaluate.trail import Trail, Usage
from robot_cl.inference.scheduling.jobs import RUNS

_WORST = 10
_MAX_ROWS = 3000


@dataclass(frozen=True)
class Told:
    """One episode."""

    title: str
    success: bool | None
    trail: Trail
    score: float | None = None


@dataclass(frozen=True)
class _Bar:
    backend: str
    start: float
    end: float
    is_used: bool
    about: str


def render_inference_report(
    setup: str, scores: Mapping[str, Score], episodes: Sequence[Told], sweep: Sweep | None
) -> str:
    trails = [each.trail for each in episodes]
    reasons = Counter(
        (each.action, each.backend, re.sub(r"(?<![\w.])\d+(\.\d+)?", "…", each.reason))
        for trail in trails
        for each in trail.decisions
    )
    starved_first = sorted(episodes, key=lambda each: -len(each.trail.starved))
    shown, rest = starved_first[:_WORST], starved_first[_WORST:]
    shown += [rest[place] for place in sorted({len(rest) // 2, len(rest) - 1}) if rest]
    return render(
        "inference_report.html",
        setup=setup,
        scores=scores,
        usage=Usage.of(trails) if trails else None,
        reasons=reasons.most_common(40),
        count=len(episodes),
        episodes=[(each, _bars(each.trail)) for each in shown if each.trail.times],
        max_rows=_MAX_ROWS,
        sweep=sweep,
        Score=Score,
    )


def _bars(trail: Trail) -> list[_Bar]:
    """A run that was not used is drawn until its request ended some other way."""
    ends = {(d.request, d.backend): d for d in trail.decisions if d.action in ("answer", "fail")}
    over = {d.request: d.time for d in trail.decisions if d.action in ("answer", "drop")}
    bars = []
    for run in trail.decisions[:_MAX_ROWS]:
        if run.action in RUNS:
            end = ends.get((run.request, run.backend))
            until = end.time if end else over.get(run.request, trail.times[-1])
            about = f"{run.action}: {run.reason}" + (f"; {end.action} {end.reason}" if end else "")
            is_used = end is not None and end.action == "answer"
            bars.append(_Bar(run.backend, run.time, max(until, run.time), is_used, about))
    return bars
