"""What the studies share."""

import shutil
import time
from pathlib import Path
from typing import Any

from harness import Row
from robot_cl import workflows
from robot_cl.evaluate.metrics import Score
from robot_cl.parallel import core_count
from robot_cl.workspace.versions import VersionStore
from vla_parts.common import from_the_start


def timed_learn(task: str, *, workspace: Path, **keys: Any) -> Row:
    """The time is all of `learn`'s, with its loading and its gate."""
    versions, before = workspace / "versions", workspace.with_name(f"versions before {task}")
    if before.exists():  # An interrupted attempt may have stored its version already.
        shutil.rmtree(versions)
        shutil.copytree(before, versions)
    else:
        versions.mkdir(exist_ok=True)
        shutil.copytree(versions, before)
    with from_the_start(workspace):
        began = time.monotonic()
        learned = workflows.learn(task, workspace=workspace, **keys)
    return {
        "minutes": round((time.monotonic() - began) / 60, 2),
        "cores": core_count(keys["workers"]),
        "steps": VersionStore(workspace).get(learned.version).config["train"]["steps"],
        "promoted": learned.promoted,
    }


def success(name: str, successes: int, episodes: int) -> dict[str, float]:
    """Returns a rate, with the ends of its 95% interval."""
    score = Score(successes, episodes)
    return dict(
        zip((name, f"{name}_low", f"{name}_high"), (score.rate, *score.interval), strict=True)
    )
