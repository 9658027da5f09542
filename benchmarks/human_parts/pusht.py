"""Push-T from pixels and the agent's position, by the commands of docs/pusht.md."""

from collections.abc import Sequence
from statistics import mean
from typing import Any

from harness import Journal, Row
from human_parts.common import success, timed_learn
from robot_cl import workflows

TASK, EPISODES = "pusht", 500


def default(seed: int, journal: Journal) -> Row:
    return _run(seed, journal, EPISODES)


def long(seed: int, journal: Journal) -> Row:
    return _run(seed, journal, EPISODES, minutes=60)


def short(seed: int, journal: Journal) -> Row:
    return _run(seed, journal, 100)


def _run(seed: int, journal: Journal, episodes: int, **length: float) -> Row:
    keys = imported(seed, journal)
    learning = journal.once("learn", lambda: timed_learn(TASK, **keys, **length))
    return learning | scored(episodes, **keys)


def imported(seed: int, journal: Journal) -> dict[str, Any]:
    """Returns the keys that `learn` and `eval` share."""
    workspace = journal.folder / "workspace"
    workflows.import_(journal.input("pusht"), task=TASK, units="native", workspace=workspace)
    return {"robot": "pusht", "workspace": workspace, "seed": seed, "workers": journal.workers}


def scored(episodes: int, **keys: Any) -> Row:
    result = workflows.eval(TASK, episodes=episodes, **keys).tasks[TASK]
    return {
        "episodes": episodes,
        "successes": result.successes,
        "score": result.score,
        "score_interval": result.score_interval,
    }


def figures(rows: Sequence[Row]) -> dict[str, float]:
    kind = rows[0].get("case") or rows[0]["study"].removeprefix(TASK).lstrip("_")
    suffix = f"_{kind}" if kind else ""
    counts = (sum(row[key] for row in rows) for key in ("successes", "episodes"))
    return {
        f"pusht_score{suffix}": mean(row["score"] for row in rows),
        **success(f"pusht_success{suffix}", *counts),
        f"pusht_minutes{suffix}": max(row["minutes"] for row in rows),
    }
