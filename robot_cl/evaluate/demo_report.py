"""Films the demo's final versions and writes its report."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from robot_cl.config import Config
from robot_cl.evaluate.film import Clip, film
from robot_cl.evaluate.metrics import Matrix
from robot_cl.evaluate.report import render
from robot_cl.parallel import run_jobs
from robot_cl.progress import progress_bar
from robot_cl.rollout.robots import policy_rollout, rollout_config
from robot_cl.rollout.runner import eval_attempt
from robot_cl.store.files import write_atomically
from robot_cl.workspace.workspace import Workspace

_TITLES = {"replay": "With replay", "sequential": "Without replay"}
_FILM_SETTINGS = {"cameras": ["overview"], "height": 288, "width": 384, "shadows": True}


@dataclass(frozen=True)
class MethodReport:
    title: str
    matrix: Matrix
    clips: Sequence[Clip]
    """One video of the final version for each task."""


def write_demo_report(
    workspace: Workspace,
    task_names: Sequence[str],
    matrices: Mapping[str, Matrix],
    versions: Mapping[str, Sequence[str]],
    *,
    robot: Config,
    episodes: int,
    seed: int,
    workers: int | None,
) -> Path:
    """Writes the report. `matrices` and `versions` are by method, with one entry for each stage."""
    tasks = [workspace.task(name) for name in task_names]
    camera = rollout_config(replace(robot, node={**robot.node, **_FILM_SETTINGS})).robot
    jobs = []
    for names in versions.values():
        rollout = policy_rollout(workspace, workspace.versions.get(names[-1]), robot)
        jobs += [functools.partial(film, rollout, eval_attempt(t, seed, 0), camera) for t in tasks]
    with progress_bar("Filming", len(jobs), "videos") as bar:
        clips = iter(run_jobs(jobs, workers, lambda _: bar.update()))
    methods = [
        MethodReport(_TITLES[method], matrices[method], [next(clips) for _ in tasks])
        for method in versions
    ]
    steps = [workspace.versions.get(name).config["train"]["steps"] for name in versions["replay"]]
    setup = (
        f"A simulated arm in MuJoCo. Each task has {episodes} scripted demonstrations. The first "
        f"has {steps[0]:,} training steps, and the others {steps[-1]:,} with either method. "
        f"Seed {seed}."
    )
    path = workspace.path / "reports" / "demo.html"
    write_atomically(
        path, render("report.html", tasks=tasks, methods=methods, setup=setup).encode()
    )
    return path
