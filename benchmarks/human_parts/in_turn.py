"""Three tasks one after another: people's three cubes, and scenes that look real."""

import functools
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from harness import Journal, Row
from human_parts.common import success, timed_learn
from robot_cl import workflows
from robot_cl.bench.lifelong import libero
from robot_cl.store import EpisodeStore

ROLLOUTS = 100
COLORS = ("red", "green", "blue")
CUBES: dict[str, dict[str, Any]] = {
    "default": {},
    "memory10": {"overrides": ["method.keeper.share=0.1"]},
    "sequential": {"method": "sequential"},
    "demos15": {},
}
FEW = 15
SCENES = ("realistic_0", "realistic_1", "realistic_2")
REALISTIC: dict[str, dict[str, Any]] = {"default": {}, "small_teleop": {"policy": "small_teleop"}}
DEMONSTRATIONS = 50


def cubes(seed: int, journal: Journal) -> Row:
    data, workspace = journal.input("cubes"), journal.folder / "workspace"
    shutil.copytree(data / "tasks", workspace / "tasks", dirs_exist_ok=True)
    for color in COLORS:
        mapping = data / f"{color}.yaml"
        workflows.import_(data / f"{color}.zarr", mapping=mapping, workspace=workspace)
    if journal.case == "demos15":
        store = EpisodeStore(workspace)
        for episode in store.episodes():
            if episode.origin.number >= FEW:
                store.relabel(episode, retired=True)
    return _life(seed, journal, COLORS, workspace, str(data / "robot.yaml"), CUBES[journal.case])


def realistic(seed: int, journal: Journal) -> Row:
    """A seed's recordings serve both policies, so they stay when a row is done."""
    robot, workspace = "sim_realistic", journal.folder / "workspace"
    shared = Journal(journal.folder.with_name(f"human-realistic-data-{seed}"), journal.workers)
    recorded = shared.folder / "workspace"

    def record(task: str) -> None:
        done = sum(episode.labels.task == task for episode in EpisodeStore(recorded).episodes())
        if left := DEMONSTRATIONS - done:
            keys = {"workspace": recorded, "seed": seed, "workers": journal.workers}
            workflows.record(task, episodes=left, robot=robot, teacher="humanlike", **keys)

    for task in SCENES:
        shared.once(task, functools.partial(record, task))
    journal.once("copy", lambda: str(shutil.copytree(recorded, workspace, dirs_exist_ok=True)))
    return _life(seed, journal, SCENES, workspace, robot, REALISTIC[journal.case])


def _life(
    seed: int,
    journal: Journal,
    tasks: Sequence[str],
    workspace: Path,
    robot: str,
    settings: dict[str, Any],
) -> Row:
    """Each seed starts with another task. The defaults face the gate, and are scored as current.

    The other cases go without it, or what they forget would be refused and never seen.
    """
    order = [tasks[(seed + place) % len(tasks)] for place in range(len(tasks))]
    keys = {"robot": robot, "workspace": workspace, "seed": seed, "workers": journal.workers}
    gated = journal.case == "default"

    def learn(task: str) -> Row:
        learning = timed_learn(task, name=task, gate=gated, **keys, **settings)
        if not gated:
            workflows.promote(task, workspace=workspace)
        return learning

    def score(task: str) -> int:
        return workflows.eval(task, episodes=ROLLOUTS, **keys).tasks[task].successes

    learnings, matrix = [], []
    for place, task in enumerate(order):
        learnings.append(journal.once(f"learn {task}", functools.partial(learn, task)))
        matrix.append(
            [
                journal.once(f"{each} after {task}", functools.partial(score, each))
                for each in order[: place + 1]
            ]
        )
    return {"tasks": order, "rollouts": ROLLOUTS, "learn": learnings, "successes": matrix}


def figures(rows: Sequence[Row]) -> dict[str, float]:
    name = f"{rows[0]['study']}_{rows[0]['case']}".removesuffix("_default")
    finals = [count for row in rows for count in row["successes"][-1]]
    found = {
        **success(f"{name}_final", sum(finals), ROLLOUTS * len(finals)),
        f"{name}_nbt": float(np.mean([*map(_nbt, rows)])),
    }
    if rows[0]["case"] == "default":  # The other cases skip the gate, so their times mean less.
        found[f"{name}_minutes"] = max(each["minutes"] for row in rows for each in row["learn"])
    return found


def _nbt(row: Row) -> float:
    """LIBERO's, averaged over all tasks but the last, which nothing follows."""
    count = len(row["tasks"])
    matrix = np.array([np.pad(some, (0, count - len(some))) for some in row["successes"]])
    matrix = matrix / ROLLOUTS
    return float(libero(matrix, matrix.diagonal()[:, None])["nbt"][:-1].mean())
