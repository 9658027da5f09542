"""Success against the teacher's time, from one weak version, by three ways of teaching."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from harness import WORK, Journal, Row
from robot_cl import workflows
from robot_cl.store import EpisodeStore
from teach_parts.common import (
    QUESTION_STEPS,
    ROLLOUTS,
    TASK,
    copied,
    effort,
    successes,
    teacher_steps,
    with_interval,
)

FIRST_DEMONSTRATIONS = 12
ROUND_STEPS = 200
TEACHING = {
    "takeover": {"ask": "never", "overrides": ["script.least_s=0.4"]},
    "asking": {"target": 0.97, "overrides": ["asking.least=6", "script.least_s=0.8"]},
}
TRAINING = {"demos": {"method": "multitask"}, "takeover": {"steps": 400}, "asking": {"steps": 400}}
"""Demonstrations do far better from new weights, with the full 1,000 steps, than by continuing."""
LEAST_ROUNDS, MOST_ROUNDS = 2, 12
GOAL = 0.85
WAYS = {"demos": "Fresh demonstrations", "takeover": "Plain takeover", "asking": "ASkDAgger"}


def run(seed: int, journal: Journal) -> Row:
    start = journal.folder / "start"
    settings = {"seed": seed, "workers": journal.workers}

    def begin() -> int:
        workflows.record(TASK, episodes=FIRST_DEMONSTRATIONS, workspace=start, **settings)
        workflows.learn(TASK, policy="small", gate=False, workspace=start, **settings)
        return successes(TASK, "v1", workspace=start, **settings)

    first = journal.once("start", begin)
    return {
        way: journal.once(way, lambda way=way: _curve(way, copied(start, way), first, settings))
        for way in WAYS
    }


def _curve(way: str, workspace: Path, first: int, settings: Row) -> list[Row]:
    store, version = EpisodeStore(workspace), "v1"
    before = set(store.ids())
    spent = effort([])
    points = [spent | {"successes": first}]
    for number in range(1, MOST_ROUNDS + 1):
        while teacher_steps(spent) < number * ROUND_STEPS:
            if way == "demos":
                workflows.record(TASK, episodes=1, workspace=workspace, **settings)
            else:
                common = {"episodes": 2, "workspace": workspace, "seed": settings["seed"]}
                workflows.teach(TASK, version=version, **common, **TEACHING[way])
            new = effort(fresh := store.episodes(but=before))
            spent = {key: spent[key] + new[key] for key in spent}
            before |= {episode.id for episode in fresh}
        version = workflows.learn(
            TASK, parent=version, gate=False, workspace=workspace, **TRAINING[way], **settings
        ).version
        points.append(
            spent | {"successes": successes(TASK, version, workspace=workspace, **settings)}
        )
        if number >= LEAST_ROUNDS and max(p["successes"] for p in points) >= GOAL * ROLLOUTS:
            break
    return points


def _needed(points: Sequence[Row], cost: Callable[[Row], int]) -> float:
    """Interpolates where the curve first reaches the goal. One that never does has no figure."""
    rates = [point["successes"] / ROLLOUTS for point in points]
    end = next((index for index, rate in enumerate(rates) if rate >= GOAL), None)
    if not end:
        return np.nan if end is None else 0
    return float(np.interp(GOAL, rates[end - 1 : end + 1], [*map(cost, points[end - 1 : end + 1])]))


def _watching(point: Row) -> int:
    """For a teacher who can do nothing else while the robot runs."""
    return point["robot_steps"] + QUESTION_STEPS * point["questions"]


def figures(rows: Sequence[Row]) -> dict[str, float]:
    def needed(way: str, cost: Callable[[Row], int] = teacher_steps) -> np.ndarray:
        return np.array([_needed(row[way], cost) for row in rows])

    demos = needed("demos")
    curves = [row[way] for row in rows for way in WAYS]
    _plot(rows, WORK / "teach.png")
    return {
        **with_interval(
            "first_success", np.array([r["demos"][0]["successes"] / ROLLOUTS for r in rows])
        ),
        **with_interval("teacher_steps_vs_demos", needed("asking"), demos),
        **with_interval(
            "slow_answers_vs_demos", needed("asking", lambda p: teacher_steps(p, 8)), demos
        ),
        **with_interval("asking_watched_vs_demos", needed("asking", _watching), demos),
        **with_interval("takeover_vs_demos", needed("takeover"), demos),
        **with_interval("takeover_watched_vs_demos", needed("takeover", _watching), demos),
        **{f"{way}_teacher_steps": needed(way).mean() for way in WAYS},
        **{f"{way}_episodes": needed(way, lambda p: p["episodes"]).mean() for way in WAYS},
        "curves_short_of_goal": sum(
            max(p["successes"] for p in c) < GOAL * ROLLOUTS for c in curves
        ),
    }


def _plot(rows: Sequence[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    lines = [(way, label, teacher_steps, "-") for way, label in WAYS.items()]
    lines += [(way, f"{WAYS[way]}, if watching counts too", _watching, ":") for way in TEACHING]
    for way, label, cost, style in lines:
        color = f"C{[*WAYS].index(way)}"
        curves = [[(cost(p), 100 * p["successes"] / ROLLOUTS) for p in row[way]] for row in rows]
        for curve in curves if style == "-" else ():
            axes.plot(*zip(*curve, strict=True), color=color, alpha=0.25, linewidth=0.8)
        mean = np.mean([curve[: min(map(len, curves))] for curve in curves], axis=0)
        axes.plot(*mean.T, style, color=color, label=label, linewidth=2.2, marker="o", markersize=4)
    axes.axhline(100 * GOAL, color="grey", linewidth=0.8, linestyle="--")
    axes.set(xlim=(0, 2000), ylim=(0, 100), ylabel=f"Success of {ROLLOUTS} rollouts, %")
    axes.set_xlabel("The teacher's time in steps of 0.1 s, driving and answering")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=110)
