"""Films the demo's final versions and writes its report."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from robot_cl.config import Config
from robot_cl.evaluate.film import film
from robot_cl.evaluate.metrics import Matrix
from robot_cl.evaluate.report import MethodReport, render_report
from robot_cl.learn.loading import policy_maker
from robot_cl.parallel import run_jobs
from robot_cl.progress import progress_bar
from robot_cl.rollout.robots import rollout_config
from robot_cl.rollout.runner import eval_attempt
from robot_cl.store.files import write_atomically
from robot_cl.workspace.workspace import Workspace

_TITLES = {"replay": "With replay", "sequential": "Without replay"}
_FILM_SETTINGS = {"cameras": ["overview"], "height": 288, "width": 384, "shadows": True}


def write_demo_report(
    workspace: Workspace,
    task_names: Sequence[str],
    matrices: Mapping[str, Matrix],
    final_versions: Mapping[str, str],
    robot: Config,
    episodes: int,
    seed: int,
    workers: int | None,
) -> Path:
    tasks = [workspace.task(name) for name in task_names]
    versions = [workspace.versions.get(name) for name in final_versions.values()]
    camera = rollout_config(replace(robot, node={**robot.node, **_FILM_SETTINGS})).robot
    jobs = [
        functools.partial(
            film,
            replace(rollout_config(robot), policy=policy_maker(workspace.versions, version)),
            eval_attempt(task, seed, 0),
            camera,
        )
        for version in versions
        for task in tasks
    ]
    with progress_bar("Filming", len(jobs), "videos") as bar:
        clips = iter(run_jobs(jobs, workers, lambda _: bar.update()))
    methods = [
        MethodReport(_TITLES[method], matrices[method], [next(clips) for _ in tasks])
        for method in final_versions
    ]
    first, later = (
        each.config["train"]["steps"] for each in (workspace.versions.get("v1"), versions[0])
    )
    setup = (
        f"A simulated arm in MuJoCo. Each task has {episodes} scripted demonstrations. The first "
        f"has {first:,} training steps, and the others {later:,} with either method. Seed {seed}."
    )
    path = workspace.path / "reports" / "demo.html"
    write_atomically(path, render_report(tasks, methods, setup).encode())
    return path
