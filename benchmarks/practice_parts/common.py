"""What the practice studies share: a version that is weak at a task, and must keep another."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from harness import RESULTS, Journal, Row
from robot_cl import workflows
from robot_cl.core import InputError
from robot_cl.workflows.practice import Practised

DEMONSTRATIONS = {"red_to_yellow": 8, "cylinder_to_tray": 12, "push_puck": 8}
"""Two of each are held out."""
EARLIER, EARLIER_DEMONSTRATIONS = "blue_to_purple", 100
EPISODES, ROLLOUTS, CURVE_ROLLOUTS = 200, 200, 100
GOAL = 0.85
SCORED_EVERY = 40


def fresh_start(seed: int, journal: Journal, name: str) -> Row:
    """Returns the keys of a new workspace whose v1 knows the journal's task and the earlier one."""
    base = journal.folder.with_name(f"practice-start-{journal.case}-{seed}")
    keys = {"seed": seed, "workers": journal.workers}
    if not base.exists():
        shutil.rmtree(draft := journal.folder / "start", ignore_errors=True)
        workflows.record(EARLIER, episodes=EARLIER_DEMONSTRATIONS, workspace=draft, **keys)
        workflows.record(
            journal.case, episodes=DEMONSTRATIONS[journal.case], workspace=draft, **keys
        )
        # From so few demonstrations, this does far better than one task after the other.
        workflows.learn(policy="small", method="multitask", gate=False, workspace=draft, **keys)
        workflows.promote("v1", workspace=draft)
        draft.rename(base)
    shutil.rmtree(copy := journal.folder / name, ignore_errors=True)
    return keys | {"workspace": Path(shutil.copytree(base, copy))}


def practise(task: str, keys: Row, **more: object) -> Practised | None:
    """Returns None if the critic fails its validation. Such a run counts as gaining nothing."""
    try:
        return workflows.practice(task, episodes=EPISODES, **keys, **more)
    except InputError as error:
        if "fails its validation" not in str(error):
            raise
        return None


def stages(done: Practised | None) -> list[tuple[int, str]]:
    """Returns the versions that a curve is made of, after how many episodes each was made."""
    counts = range(0, EPISODES + 1, SCORED_EVERY)
    versions = ["v1", *(done.versions if done else ())]
    return [(count, versions[count * (len(versions) - 1) // EPISODES]) for count in counts]


def success(task: str, version: str, keys: Row, rollouts: int = ROLLOUTS) -> float:
    scores = workflows.eval(task, version=version, episodes=rollouts, **keys).tasks
    return scores[task].successes / rollouts


def episodes_to_goal(points: Sequence[Sequence[float]]) -> float | None:
    """Interpolates where (episodes, success) first reaches the goal."""
    end = next((index for index, (_, rate) in enumerate(points) if rate >= GOAL), None)
    if not end:
        return end
    episodes, rates = zip(*points[end - 1 : end + 1], strict=True)
    return float(np.interp(GOAL, rates, episodes))


def recorded(study: str, like: Sequence[Row]) -> list[Row]:
    """Returns another study's rows for the same tasks and seeds, or none unless it has all."""
    path = RESULTS / "practice.jsonl"
    rows = map(json.loads, path.read_text().splitlines() if path.exists() else ())
    found = {(row.get("case"), row["seed"]): row for row in rows if row["study"] == study}
    wanted = [(row["case"], row["seed"]) for row in like]
    return [found[each] for each in wanted] if found.keys() >= set(wanted) else []


def column(rows: Sequence[Row], key: str) -> np.ndarray:
    return np.array([row[key] for row in rows], float)
