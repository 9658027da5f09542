"""What `run`, `eval` and `episodes` do with back ends and their decisions."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from robot_cl.core import Hold, InputError
from robot_cl.evaluate.inference_report import Told, render_inference_report
from robot_cl.evaluate.metrics import Score
from robot_cl.evaluate.run import Rig
from robot_cl.evaluate.sweep import Sweep
from robot_cl.evaluate.trail import Trail
from robot_cl.inference.rehearsal import Rehearsal
from robot_cl.inference.settings import BackendSettings, Settings, read_settings
from robot_cl.inference.source import LiveSource
from robot_cl.inference.traces import read_trace
from robot_cl.learn.versions import Version
from robot_cl.store import Episode
from robot_cl.store.files import write_atomically
from robot_cl.workflows._loading import Loader
from robot_cl.workflows._workspace import Workspace

_ONE_SERVER = Settings(
    [BackendSettings("server", is_cloud=True, benefit=1000, cost=1, workers=10_000)]
)
"""Its cost counts the requests."""


def with_backends(rig: Rig, workspace: Workspace, backends: str | Path, device: str) -> Rig:
    """Real servers keep real time, so the robot must too."""
    source = functools.partial(LiveSource, read_settings(backends), Loader(workspace.path, device))
    return replace(rig, source=source, live=True)


def version_beside(workspace: Workspace, version: str | None, has_task: bool) -> Version | None:
    """With back ends, the workspace's own version only suggests tasks and time limits."""
    if version is not None:
        raise InputError("The back ends decide what runs, so leave out version=.")
    if workspace.versions.current() is not None:
        return workspace.versions.get()
    if not has_task:
        raise InputError("Say what to do, with task=NAME.")
    return None


def rehearsal_of(
    network: str | Path, backends: str | Path | None, loader: Loader, inference_s: float
) -> Rehearsal:
    settings = _ONE_SERVER if backends is None else read_settings(backends)
    return Rehearsal(settings, loader, read_trace(network), inference_s)


def told(episode: Episode) -> Told:
    times, holds = episode.read("steps/time"), episode.read("steps/hold")
    starved = times[holds == Hold.NO_FRESH_ACTION]
    trail = Trail(times.tolist(), starved.tolist(), episode.decisions())
    return Told(f"{episode.labels.task}, {episode.id}", episode.labels.success, trail)


def scores_of(tasks: Sequence[str], episodes: Sequence[Told]) -> dict[str, Score]:
    """Takes each episode's task."""
    judged: dict[str, list[bool]] = {}
    for task, episode in zip(tasks, episodes, strict=True):
        if episode.success is not None:
            judged.setdefault(task, []).append(episode.success)
    return {name: Score(sum(successes), len(successes)) for name, successes in judged.items()}


def write_report(
    workspace: Workspace,
    name: str,
    setup: str,
    scores: Mapping[str, Score],
    episodes: Sequence[Told],
    sweep: Sweep | None = None,
) -> Path:
    path = workspace.path / "reports" / f"{name}.html"
    write_atomically(path, render_inference_report(setup, scores, episodes, sweep).encode())
    return path
