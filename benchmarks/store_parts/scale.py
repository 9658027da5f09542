"""Whether a store of 10,000 episodes is as quick as one of 1,000."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

from robot_cl.core import JOINTS, Spec, Step
from robot_cl.learn.dataset import ReplayDataset
from robot_cl.store import EpisodeStore
from robot_cl.store.cache_folder import cached_files
from robot_cl.store.layout import sensor_path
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


def fill(folder: Path, spec: Spec, steps: Sequence[Step]) -> None:
    for size in SIZES:
        _fill(folder / str(size), size, spec, _short(steps))


def measure(folder: Path, spec: Spec, steps: Sequence[Step]) -> dict[str, Any]:
    """Takes a folder that `fill` has filled."""
    steps, workspaces = _short(steps), {str(size): folder / str(size) for size in SIZES}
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


def _short(steps: Sequence[Step]) -> list[Step]:
    return [content.at(step, number) for number, step in enumerate(steps[:_STEPS])]


def _append(workspace: Path, spec: Spec, steps: Sequence[Step]) -> str:
    writer = content.begin(workspace, spec)
    for step in steps:
        writer.append(step)
    writer.finish(True)
    writer.wait()
    return writer.id


def _fill(workspace: Path, count: int, spec: Spec, steps: Sequence[Step]) -> None:
    """Copies one episode and its cache, which is quicker than recording and syncing each."""
    store = EpisodeStore(workspace)
    first = store.path / _append(workspace, spec, steps)
    ReplayDataset(workspace, image_size=_CACHED_SIZE).prepare()
    cached = [path for _, path in cached_files(workspace)]
    # Whatever is read while the clock runs is really copied. The rest is linked, to save time.
    cameras = [first / sensor_path(name) for name in spec.camera_names]
    copied = [first / "zarr.json"]
    for camera in cameras:
        copied += [*camera.glob("index/c.*"), *camera.glob("packets/c.*")]
    linked = [first / "steps", first / sensor_path(JOINTS), *(each / "time" for each in cameras)]
    for number in range(1, count):
        folder = first.with_name(f"{first.name}-{number}")
        for path in copied:
            (copy := folder / path.relative_to(first)).parent.mkdir(parents=True)
            shutil.copyfile(path, copy)
        for path in linked:
            link = folder / path.relative_to(first)
            link.symlink_to(os.path.relpath(path, link.parent))
        for path in cached:
            shutil.copyfile(path, path.with_stem(folder.name))
        store.index.add(folder.name)


def _open_s(workspace: Path) -> float:
    """Times a new process from having imported the package to having a dataset to draw from."""
    return float(subprocess.check_output([sys.executable, "-c", _OPEN, workspace]))
