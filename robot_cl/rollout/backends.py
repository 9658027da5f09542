"""What `run`, `eval` and `episodes` do with back ends and their decisions."""

import functools
from dataclasses import replace
from pathlib import Path

from robot_cl.core import InputError
from robot_cl.inference.settings import BackendSettings, Settings, read_settings
from robot_cl.inference.simulation import NetworkSimulation
from robot_cl.inference.source import LiveSource
from robot_cl.inference.traces import read_trace
from robot_cl.rollout.episode import RolloutConfig
from robot_cl.rollout.local_backend import Loader
from robot_cl.workspace.versions import Version
from robot_cl.workspace.workspace import Workspace

_ONE_SERVER = Settings(
    [BackendSettings("server", is_cloud=True, benefit=1000, cost=1, workers=10_000)]
)
"""Its cost counts the requests."""


def with_backends(
    rollout: RolloutConfig, workspace: Workspace, backends: str | Path, device: str
) -> RolloutConfig:
    """Real servers keep real time, so the robot must too."""
    source = functools.partial(LiveSource, read_settings(backends), Loader(workspace.path, device))
    return replace(rollout, source=source, live=True)


def version_beside(workspace: Workspace, version: str | None, has_task: bool) -> Version | None:
    """With back ends, the workspace's own version only suggests tasks and time limits."""
    if version is not None:
        raise InputError("The back ends decide what runs, so leave out version=.")
    if workspace.versions.current() is not None:
        return workspace.versions.get()
    if not has_task:
        raise InputError("Say what to do, with task=NAME.")
    return None


def network_simulation(
    network: str | Path, backends: str | Path | None, loader: Loader, inference_s: float
) -> NetworkSimulation:
    settings = _ONE_SERVER if backends is None else read_settings(backends)
    return NetworkSimulation(settings, loader, read_trace(network), inference_s)
