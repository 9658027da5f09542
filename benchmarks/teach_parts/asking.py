"""How closely asking keeps its target, while the policy improves under it."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from harness import Journal, Row
from robot_cl import config, workflows
from robot_cl.core import Button, Chunk, Query, SimClock
from robot_cl.store import EpisodeStore
from robot_cl.teaching.sag import MODES, Sag
from robot_cl.teaching.script import Script, ScriptConfig
from robot_cl.workspace.workspace import Workspace
from teach_parts.common import TASK, copied, with_interval

TARGETS = (0.5, 0.7, 0.9)
DEMONSTRATIONS = (12, 8, 12)
"""Added for each version."""
EPISODES = 20
BINS = 5


def run(seed: int, journal: Journal) -> Row:
    start = journal.folder / "start"

    def begin() -> None:
        settings = {"workspace": start, "seed": seed, "workers": journal.workers}
        for index, count in enumerate(DEMONSTRATIONS):
            workflows.record(TASK, episodes=count, **settings)
            workflows.learn(
                TASK,
                policy="small",
                parent=f"v{index}" if index else None,
                steps=400,
                gate=False,
                **settings,
            )

    def teach(mode: str, target: float) -> Row:
        workspace = copied(start, "taught")
        for index in range(len(DEMONSTRATIONS)):
            settings = {"episodes": EPISODES, "workspace": workspace, "seed": seed}
            workflows.teach(TASK, version=f"v{index + 1}", ask=mode, target=target, **settings)
        return _counts(workspace, mode, target) | {"mode": mode, "target": target}

    journal.once("start", begin)
    cells = itertools.product(MODES, TARGETS)
    return {"cells": [journal.once(str(cell), lambda cell=cell: teach(*cell)) for cell in cells]}


def _counts(workspace: Path, mode: str, target: float) -> Row:
    """Restores every reviewed moment, to learn what the teacher would have said unasked too."""
    parts = config.compose(
        ["robot.cameras=[]"], robot="sim", teacher="scripted", script=None, asking=None
    )
    robot, task = parts["robot"](clock=SimClock()), Workspace(workspace).task(TASK)
    script = Script(parts["teacher"], ScriptConfig(**parts["script"].settings), watches=False)
    sag = Sag(mode, target, **parts["asking"].settings)
    by_version: dict[str, np.ndarray] = {}
    bins, answers, first_plans = np.zeros((BINS, 3)), [], 0
    for episode in EpisodeStore(workspace).episodes():
        if not (reviews := episode.reviews()):
            continue
        scarce = answers.count(1 if mode == "specificity" else -1)
        begun = scarce >= sag.least and len(set(answers)) == 2
        answers += [review.feedback for review in reviews.values() if review.feedback]
        if not begun:  # Until then there is no threshold, and every plan is asked about.
            first_plans += len(reviews)
            continue
        robot.reset(task, episode.origin.seed)
        script.reset(robot, task, 0)
        snapshots, proposed = episode.read("steps/snapshot"), episode.read("steps/proposed")
        counts = by_version.setdefault(episode.origin.version, np.zeros((2, 2), int))
        for step, review in reviews.items():
            robot.restore(snapshots[step])
            script.attend(seen := robot.observe(), None, False)
            wrong = (
                script.answer(seen, Chunk(proposed[[step]], seen.time, 1)).button != Button.ACCEPT
            )
            assert review.feedback in (0, -1 if wrong else 1)
            counts[int(wrong), int(review.query != Query.NONE)] += 1
            bins[min(int(review.uncertainty * BINS), BINS - 1)] += 1, review.uncertainty, wrong
    return {
        "right_wrong_by_unasked_asked": [counts.tolist() for counts in by_version.values()],
        "plans_uncertainty_wrong": bins.round(2).tolist(),
        "first_plans": first_plans,
        "random_share": sag.random_rate,
    }


def _rates(cells: Sequence[Row]) -> tuple[float, float]:
    """Returns the rate, and the nearest to the target that is within reach.

    A version whose plans are right more often than a success target stays above it unasked.
    """
    mode, target, random_rate = (cells[0][key] for key in ("mode", "target", "random_share"))
    counts = np.concatenate([cell["right_wrong_by_unasked_asked"] for cell in cells])
    (spared, bothered), (missed, caught) = counts.sum(axis=0)
    if mode == "success":
        least = counts[:, 0].sum(axis=1) + random_rate * counts[:, 1].sum(axis=1)
        within_reach = np.maximum(least, target * counts.sum(axis=(1, 2))).sum()
        return 1 - missed / counts.sum(), within_reach / counts.sum()
    if mode == "sensitivity":
        return caught / (caught + missed), target
    return spared / (spared + bothered), target


def figures(rows: Sequence[Row]) -> dict[str, float]:
    shown, errors, single = {}, [], []
    for cells in zip(*(row["cells"] for row in rows), strict=True):
        rate, wanted = _rates(cells)
        name = f"{cells[0]['mode']}_at_{cells[0]['target']}"
        if not np.isclose(wanted, cells[0]["target"]):
            shown[f"{name}_within_reach"] = wanted
        errors.append(abs(rate - wanted))
        by_seed = np.array([_rates([cell]) for cell in cells])
        shown |= with_interval(name, by_seed[:, 0]) | {name: rate}
        single += np.abs(by_seed[:, 0] - by_seed[:, 1]).tolist()
    cells = [cell for row in rows for cell in row["cells"]]
    plans, said, wrong = np.sum([cell["plans_uncertainty_wrong"] for cell in cells], axis=0).T
    return shown | {
        "sag_tracking_error": max(errors),
        "sag_tracking_error_of_a_run_mean": float(np.mean(single)),
        "sag_tracking_error_of_a_run_max": max(single),
        "calibration_error": np.abs(said - wrong).sum() / plans.sum(),
        "plans_a_run": plans.sum() / len(cells),
        "plans_before_a_threshold": float(np.mean([cell["first_plans"] for cell in cells])),
    }
