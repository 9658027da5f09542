"""Loads a stored version as a policy."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robot_cl import config
from robot_cl.config import Config
from robot_cl.core import Chunk, Policy, Request
from robot_cl.core.abilities import history_of
from robot_cl.learn.abilities import RestoresItself, commanded_joints_of, is_small
from robot_cl.store.files import DamagedError
from robot_cl.workspace.versions import CRITIC, POLICY, Version, VersionStore
from robot_cl.workspace.workspace import Workspace

if TYPE_CHECKING:
    from robot_cl.learn.trainable import TrainablePolicy

_CAPACITY = {POLICY: 3, CRITIC: 1}
"""The gate alternates between three policies: the candidate, the current one and a task's best."""
_models: dict[str, dict[tuple[object, ...], Any]] = {POLICY: {}, CRITIC: {}}
"""By role, the models that this process has loaded, with the least recently used first."""


def load_policy(
    workspace: str | Path | Workspace, version: str | None = None, device: str = "auto"
) -> Policy:
    """Loads a stored version as a `Policy`. Each call returns a new copy.

    Args:
        workspace: A workspace, or the path of its folder.
        version: The version's name. The default is the current version.
        device: Where the policy runs. auto chooses the first available of cuda, mps and cpu. The
            policy `small` always runs on the CPU.
    """
    opened = workspace if isinstance(workspace, Workspace) else Workspace(workspace)
    record = opened.versions.get(version)
    return VersionedPolicy(opened.path, record, config.registered(POLICY, record.policy), device)


def cached_model[Model](
    load: Callable[[Path, Version, Config, str], Model],
    workspace: Path,
    version: Version,
    architecture: Config,
    device: str,
) -> Model:
    """Calls `load` with the other arguments, unless this process still holds that model."""
    recent, key = _models[version.role], (workspace, version.name, version.created, device)
    if key not in recent:
        if len(recent) == _CAPACITY[version.role]:
            del recent[next(iter(recent))]
        recent[key] = load(workspace, version, architecture, device)
    model: Model = recent.pop(key)
    recent[key] = model
    return model


def policy_maker(
    versions: VersionStore, version: Version, device: str = "auto"
) -> Callable[[], Policy]:
    """Returns a function that loads the version, and that can be sent to a worker process."""
    versions.verify(version.name)  # Reports damage now, not from inside a worker.
    workspace, policy = versions.path.parent, config.registered(POLICY, version.policy)
    return functools.partial(cached_model, VersionedPolicy, workspace, version, policy, device)


def load_network(
    versions: VersionStore, version: Version, policy: Config | None = None
) -> "TrainablePolicy":
    """Loads a version's network without any residual or experts. `policy` is its config."""
    import safetensors

    from robot_cl.learn.weights import network_tensors

    policy = policy or config.registered(version.role, version.policy)
    tensors = network_tensors(versions, version)
    try:
        if isinstance(policy.target, RestoresItself):
            loaded = policy.target.restore(version.spec, tensors, **version.settings)
        else:
            loaded = policy.call(version.spec, **version.settings)
            loaded.load_state_dict(tensors)
    except (RuntimeError, safetensors.SafetensorError) as error:
        raise DamagedError(
            f"The weights of version {version.name} do not fit the settings in its version.json. "
            "Restore it from a backup, or use another version."
        ) from error
    loaded.train(False)
    return loaded


class VersionedPolicy:
    """A stored version as a policy, which puts its name on each chunk."""

    def __init__(self, workspace: Path, version: Version, policy: Config, device: str) -> None:
        self.spec = version.spec
        self._name = version.name
        versions = VersionStore(workspace)
        loaded = load_network(versions, version, policy)
        self._policy: Policy = loaded
        self.history, self.sees_past_images = history_of(loaded)
        self.commanded_joints = commanded_joints_of(loaded)
        if not is_small(loaded):
            from robot_cl.learn.hardware import choose_device

            loaded.to(choose_device(device))
        if version.experts:
            from robot_cl.learn.methods.experts import Routed, load_experts

            self._policy = Routed(loaded, load_experts(versions, version))
        if version.residual:
            from robot_cl.learn.methods.residual.policy import Corrected, Residual

            residual = Residual.restore(versions.weights(version.name))
            self._policy = Corrected(loaded, residual, version.residual["instructions"])

    def infer(self, requests: Sequence[Request]) -> list[Chunk]:
        return [replace(chunk, version=self._name) for chunk in self._policy.infer(requests)]
