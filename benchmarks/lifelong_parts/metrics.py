"""Our metrics beside rliable's and l2metrics', on random lives."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from harness import Journal, Row
from robot_cl.bench import lifelong
from robot_cl.evaluate import aggregates

LIVES = 20
PEERS = ["rliable==1.2.0", "l2metrics==3.1.0", "l2logger", "arch<8", "pandas<2.2", "numpy<2"]
"""They need older libraries than ours."""


def random_life(rng: np.random.Generator) -> dict[str, list]:
    tasks = int(rng.integers(3, 8))
    rising = np.linspace(0, rng.uniform(-0.2, 1, (2, tasks)), 11, axis=-1)
    curves, singles = (rising + rng.uniform(0, 0.3, rising.shape)).clip(0, 1)
    parts = {"matrix": rng.random((tasks, tasks)), "curves": curves, "singles": singles}
    parts["scores"] = rng.random((int(rng.integers(3, 8)), tasks))
    return {name: (np.rint(50 * values) / 50).tolist() for name, values in parts.items()}


def ours(life: dict[str, list]) -> dict[str, object]:
    matrix, curves, singles, scores = (np.array(life[key]) for key in life)
    figures: dict[str, object] = {**lifelong.l2metrics(matrix, curves, singles)}
    for name, statistic in (("iqm", aggregates.iqm), ("mean", aggregates.mean)):
        found = aggregates.estimate(scores, statistic)
        figures[name] = [found.value, *found.interval]
    return figures | {"profile": [each.value for each in aggregates.profile(scores)]}


def theirs(lives: Sequence[dict[str, list]]) -> list[dict[str, object]]:
    search = os.pathsep.join([os.environ["PATH"], str(Path(__file__).parents[2] / ".tools/bin")])
    command = [shutil.which("uv", path=search) or "uv", "run", "--quiet", "--no-project"]
    command += ["--isolated", "--python", sys.executable, *(f"--with={each}" for each in PEERS)]
    command += ["python", "-P", str(Path(__file__).with_name("peers.py"))]
    done = subprocess.run(
        command, input=json.dumps(lives), stdout=subprocess.PIPE, text=True, check=True
    )
    return json.loads(done.stdout.splitlines()[-1])


def run(seed: int, journal: Journal) -> Row:
    rng = np.random.default_rng(seed)
    lives = [random_life(rng) for _ in range(LIVES)]
    gaps: dict[str, list[float]] = {"l2metrics": [], "rliable": [], "rliable_interval": []}
    for own, other in zip(map(ours, lives), theirs(lives), strict=True):
        for name in own:
            gap = np.abs(np.subtract(own[name], other[name])).ravel().tolist()
            if name in ("iqm", "mean"):
                gaps["rliable_interval"] += gap[1:]
                gap = gap[:1]
            gaps["rliable" if name in ("iqm", "mean", "profile") else "l2metrics"] += gap
    return {"lives": LIVES, **{name: max(each) for name, each in gaps.items()}}


def figures(rows: Sequence[Row]) -> dict[str, float]:
    names = ("l2metrics", "rliable", "rliable_interval")
    return {f"largest_gap_to_{name}": max(row[name] for row in rows) for name in names}
