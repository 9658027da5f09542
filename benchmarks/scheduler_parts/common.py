"""The version and the back ends of the closed-loop studies."""

import atexit
import functools
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from robot_cl import workflows
from robot_cl.evaluate.metrics import Score
from robot_cl.rollout.episode import Outcome
from robot_cl.rollout.inference_log import Usage

TASK, DEMONSTRATIONS = "red_to_yellow", 250
ROBOTS = 8
EDGE_S, CLOUD_S = 0.05, 0.04
"""The model's times. Each robot asks five times a second, so the edge can serve four."""
CLOUD_COST = 0.1


@functools.cache
def trained(seed: int) -> Path:
    """Returns a workspace whose current version is trained as the demo's first."""
    workspace = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, workspace)
    workflows.record(TASK, episodes=DEMONSTRATIONS, workspace=workspace, seed=seed)
    learned = workflows.learn(TASK, policy="small", gate=False, workspace=workspace, seed=seed)
    workflows.promote(learned.version, workspace=workspace)
    return workspace


def counts(outcomes: Sequence[Outcome]) -> dict[str, float]:
    """An episode that was cut short counts only for its ticks and cost."""
    usage = Usage.of([outcome.inference_log for outcome in outcomes])
    judged = [outcome.success for outcome in outcomes if outcome.success is not None]
    return {
        "successes": sum(judged),
        "episodes": len(judged),
        "ticks": usage.ticks,
        "starved": usage.starved_ticks,
        "cost": round(usage.cost, 3),
    }


def pooled(prefix: str, rows: Sequence[dict[str, float]]) -> dict[str, float]:
    total = {key: sum(row[key] for row in rows) for key in rows[0]}
    score = Score(total["successes"], total["episodes"])
    return {
        f"{prefix}_success": score.rate,
        f"{prefix}_success_low": score.interval[0],
        f"{prefix}_success_high": score.interval[1],
        f"{prefix}_episodes": score.episodes,
        f"{prefix}_starved_share": total["starved"] / total["ticks"],
        f"{prefix}_starved_an_episode": total["starved"] / score.episodes,
        f"{prefix}_cost_an_episode": total["cost"] / score.episodes,
    }
