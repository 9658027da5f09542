"""What the studies share: tasks, timed verbs, and a trainer whose steps can be timed."""

import contextlib
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from robot_cl import config, workflows
from robot_cl.learn.config import TrainConfig
from robot_cl.learn.context import Training
from robot_cl.learn.data.loader import BatchLoader, prepared
from robot_cl.learn.data.view import task_of
from robot_cl.learn.hardware import Hardware
from robot_cl.learn.methods.buffers import select
from robot_cl.learn.methods.history import Past
from robot_cl.learn.trainer import ByMethod, Trainer
from robot_cl.store import EpisodeStore

TASKS = ("red_to_yellow", "green_to_purple", "blue_to_yellow")
ROLLOUTS = 50
CAMERAS = ["robot.height=128", "robot.width=128"]


@contextlib.contextmanager
def from_the_start(workspace: Path) -> Iterator[None]:
    """Drops what an interrupted attempt left, so that a time is never that of a remainder."""
    if (marker := workspace / ".timing").exists():
        for folder in ("training", "cache"):
            shutil.rmtree(workspace / folder, ignore_errors=True)
    marker.touch()
    yield
    marker.unlink()


def timed_learn(task: str, **settings: Any) -> dict[str, float]:
    """The gate is left out, so that every version is kept and has the next one as its child."""
    with from_the_start(settings["workspace"]):
        wall, cpu = time.monotonic(), time.process_time()
        workflows.learn(task, gate=False, **settings)
    return {
        "wall_s": round(time.monotonic() - wall, 1),
        "cpu_s": round(time.process_time() - cpu, 1),
    }


def successes(task: str, version: str, **settings: Any) -> int:
    return (
        workflows.eval(task, version=version, episodes=ROLLOUTS, **settings).tasks[task].successes
    )


@contextlib.contextmanager
def training(
    workspace: Path, policy: str, overrides: Sequence[str], built: Any = None, device: str = "cpu"
) -> Iterator[tuple[Any, BatchLoader, Trainer]]:
    """Sets a first version's training up just as `learn` does."""
    parts = config.compose(overrides, policy=policy, method="replay", train=None)
    schedule, method = TrainConfig.of(0, parts["train"].settings), parts["method"]()
    episodes = [episode for episode in EpisodeStore(workspace).episodes() if episode.for_training]
    built = built or parts["policy"].call(episodes[0].spec, **parts["policy"].settings)
    task, hardware = episodes[0].labels.task, Hardware(device, schedule.precision)
    selections = select(episodes, task, method.keeper, Past(), schedule.max_frames)
    with prepared(workspace, built, selections, schedule, hardware, True) as feed:
        pools = feed.view.pools(task_of)
        begun = Training(built, task, pools, feed, schedule, hardware, Past())
        objective = ByMethod(begun, method, {})
        objective.begin({})
        yield built, feed, Trainer(objective)


def seconds_a_step(step: Any, warm_up: int, count: int, clock: Any = time.monotonic) -> float:
    for number in range(warm_up):
        step(number)
    _finish_queued_work()
    start = clock()
    for number in range(warm_up, warm_up + count):
        step(number)
    _finish_queued_work()
    return float(clock() - start) / count


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def _finish_queued_work() -> None:
    """A call returns before the GPU has done what it asked for."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
