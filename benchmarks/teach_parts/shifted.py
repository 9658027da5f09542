"""A version knows three tasks. One's scene changes, and corrections alone repair it."""

from collections.abc import Sequence

import numpy as np
import yaml

from harness import Journal, Row
from robot_cl import workflows
from robot_cl.store import EpisodeStore
from teach_parts.common import ROLLOUTS, TASK, effort, successes, teacher_steps, with_interval

MOVED = "moved_zone"
OTHERS = ("green_to_purple", "blue_to_yellow")
ZONE = {"x": [0.27, 0.3], "y": [0.13, 0.16]}
"""14 cm further ahead than it was, which is twice its width."""
EPISODES = 60


def run(seed: int, journal: Journal) -> Row:
    workspace, path = journal.folder / "workspace", journal.folder / f"{MOVED}.yaml"
    settings = {"workspace": workspace, "seed": seed, "workers": journal.workers}
    scene = yaml.safe_load(workflows.tasks(TASK).tasks[0].path.read_text())

    def learn(task: str) -> None:
        path.write_text(yaml.safe_dump(scene, sort_keys=False))
        workflows.record(str(path) if task == MOVED else task, **settings)
        workflows.promote(
            workflows.learn(task, policy="small", gate=False, **settings).version,
            workspace=workspace,
        )

    def scores(version: str) -> dict[str, int]:
        return {task: successes(task, version, **settings) for task in (MOVED, *OTHERS)}

    def teach() -> Row:
        workflows.teach(str(path), episodes=EPISODES, workspace=workspace, seed=seed)
        return effort([e for e in EpisodeStore(workspace).episodes() if e.corrective])

    def repair() -> Row:
        learned = workflows.learn(MOVED, **settings)
        [cases] = learned.gate.cases or [None]
        finished = cases and {key: getattr(cases, key) for key in ("cases", "candidate", "current")}
        return {"version": learned.version, "promoted": learned.promoted, "takeovers": finished}

    for task in (MOVED, *OTHERS):
        journal.once(task, lambda task=task: learn(task))
    row = {"unmoved": journal.once("unmoved", lambda: successes(MOVED, "v3", **settings))}
    scene["objects"]["yellow_zone"] |= ZONE
    path.write_text(yaml.safe_dump(scene, sort_keys=False))
    row["effort"] = journal.once("teach", teach)
    row["before"] = journal.once("before", lambda: scores("v3"))
    row |= journal.once("repair", repair)
    return row | {"after": journal.once("after", lambda: scores(row["version"]))}


def figures(rows: Sequence[Row]) -> dict[str, float]:
    def rates(when: str, task: str) -> np.ndarray:
        return np.array([row[when][task] / ROLLOUTS for row in rows])

    changes = np.array([rates("after", task) - rates("before", task) for task in OTHERS])
    return {
        **with_interval("unshifted", np.array([row["unmoved"] / ROLLOUTS for row in rows])),
        **with_interval("shifted_before", rates("before", MOVED)),
        **with_interval("shifted_after", rates("after", MOVED)),
        **with_interval(
            "other_tasks_before", np.mean([rates("before", t) for t in OTHERS], axis=0)
        ),
        **with_interval("other_tasks_change", changes.mean(axis=0)),
        "other_tasks_worst_change": changes.min(),
        "shifted_teacher_steps": np.mean([teacher_steps(row["effort"]) for row in rows]),
        "shifted_promoted": np.mean([row["promoted"] for row in rows]),
    }
