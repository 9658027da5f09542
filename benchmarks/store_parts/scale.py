"""Whether a store of 10,000 episodes is as quick as one of 1,000."""

import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

from robot_cl.core import Spec, Step
from robot_cl.learn.dataset import ReplayDataset
from robot_cl.progress import progress_bar
from robot_cl.store import EpisodeStore
from store_parts import content, sampling

SIZES = (1000, 10_000)
_STEPS = 2
"""So few that they fit any disk, and that a cost for each episode has nothing to hide behind."""
_CACHED_SIZE = 64
_APPENDS = 60

_OPEN = """
import sys, time
from robot_cl.learn.dataset import ReplayDataset
start = time.perf_counter()
dataset = ReplayDataset(sys.argv[1], cache_gb=0)
print(time.perf_counter() - start)
"""


def measure(folder: Path, spec: Spec, steps: Sequence[Step]) -> dict[str, Any]:
    steps = [content.at(step, number) for number, step in enumerate(steps[:_STEPS])]
    workspaces = {str(size): folder / f"scale{size}" for size in SIZES}
    for size, workspace in workspaces.items():
        _fill(workspace, int(size), spec, steps)
    opening = {size: median(_open_s(path) for _ in range(3)) for size, path in workspaces.items()}

    datasets = {}
    for size, workspace in workspaces.items():
        datasets[f"cold_{size}"] = ReplayDataset(workspace, cache_gb=0)
        datasets[f"warm_{size}"] = ReplayDataset(workspace, image_size=_CACHED_SIZE)
    for dataset in datasets.values():
        dataset.prepare()
    rates = sampling.rates(datasets)

    appends: dict[str, list[float]] = {size: [] for size in workspaces}
    for size, workspace in [*workspaces.items()] * _APPENDS:
        start = time.perf_counter()
        _append(workspace, spec, steps)
        appends[size].append(time.perf_counter() - start)
    append_ms = {size: 1e3 * median(times) for size, times in appends.items()}
    return {"open_s": opening, "append_ms": append_ms, "samples_a_cpu_s": rates}


def _append(workspace: Path, spec: Spec, steps: Sequence[Step]) -> str:
    writer = content.begin(workspace, spec)
    for step in steps:
        writer.append(step)
    writer.finish(True)
    writer.wait()
    return writer.id


def _fill(workspace: Path, count: int, spec: Spec, steps: Sequence[Step]) -> None:
    """Copies one recorded episode, which is quicker than recording and syncing each."""
    store = EpisodeStore(workspace)
    first = store.path / _append(workspace, spec, steps)
    with progress_bar("Filling", count - 1, "episodes") as bar:
        for number in range(1, count):
            copy = store.path / f"{first.name}-{number}"
            store.index.add(shutil.copytree(first, copy, copy_function=shutil.copyfile).name)
            bar.update()


def _open_s(workspace: Path) -> float:
    """Times a new process from having imported the package to having a dataset to draw from."""
    return float(subprocess.check_output([sys.executable, "-c", _OPEN, workspace]))
