"""What the teaching studies share."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from robot_cl import workflows
from robot_cl.core import Actor
from robot_cl.store import Episode

TASK = "red_to_yellow"
ROLLOUTS = 200
QUESTION_STEPS = 2
"""What answering costs the teacher: as long as the plan in question would run."""


def copied(source: Path, name: str) -> Path:
    """Returns a fresh copy of a workspace, beside it."""
    shutil.rmtree(copy := source.with_name(name), ignore_errors=True)
    return Path(shutil.copytree(source, copy))


def successes(task: str, version: str, **settings: object) -> int:
    scores = workflows.eval(task, version=version, episodes=ROLLOUTS, **settings).tasks
    return scores[task].successes


def effort(episodes: Sequence[Episode]) -> dict[str, int]:
    """Held-out demonstrations are free, as corrections set none aside."""
    counted = [episode for episode in episodes if not episode.origin.held_out]
    return {
        "episodes": len(counted),
        "robot_steps": sum(episode.steps for episode in counted),
        "driven": sum(int((e.read("steps/actor") == Actor.TEACHER).sum()) for e in counted),
        "questions": sum(abs(r.feedback) for e in counted for r in e.reviews().values()),
    }


def teacher_steps(spent: dict[str, int], question_steps: int = QUESTION_STEPS) -> int:
    return spent["driven"] + question_steps * spent["questions"]


def with_interval(
    name: str, values: np.ndarray, over: np.ndarray | None = None
) -> dict[str, float]:
    """Returns the mean over seeds, or a ratio of two means, with a 95% bootstrap interval."""
    over = np.ones(len(values)) if over is None else over
    figures = {name: float(values.mean() / over.mean())}
    if len(values) > 1:
        drawn = np.random.default_rng(0).integers(len(values), size=(10_000, len(values)))
        low, high = np.quantile(values[drawn].mean(1) / over[drawn].mean(1), (0.025, 0.975))
        figures |= {f"{name}_low": float(low), f"{name}_high": float(high)}
    return figures
