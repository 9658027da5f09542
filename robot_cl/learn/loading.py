"""Loads a stored version as a policy."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from robot_cl import config
from robot_cl.config import Config
from robot_cl.core import (
    Chunk,
    Policy,
    Request,
)
from robot_cl.core.protocols import history_of
from robot_cl.store.files import DamagedError
from robot_cl.workspace.versions import Version, VersionStore

if TYPE_CHECKING:
    from robot_cl.learn.methods.experts import Experts
    from robot_cl.learn.trainable import TrainablePolicy


def is_small(policy: object) -> bool:
    """Whether a policy, or its class, answers soonest on the CPU and gains little from threads."""
    return bool(getattr(policy, "is_small", False))


def policy_maker(
    versions: VersionStore, version: Version, device: str = "auto"
) -> Callable[[], Policy]:
    versions.verify(version.name)  # Reports damage now, not from inside a worker.
    policy = config.registered("policy", version.policy)
    return functools.partial(_loaded, versions.path.parent, version, policy, device)


def load_policy(
    versions: VersionStore, version: Version, policy: Config | None = None
) -> "TrainablePolicy":
    """Leaves any residual or experts out. `policy` is the version's config, if at hand."""
    import safetensors.torch

    from robot_cl.learn.weights import unpacked

    policy = policy or config.registered(version.role, version.policy)
    tensors = {} if version.residual else unpacked(versions.weights(version.name), version.name)[0]
    for path in versions.frozen_files(version.name):
        tensors |= safetensors.torch.load_file(path)
    try:
        if restore := getattr(policy.target, "restore", None):
            loaded: TrainablePolicy = restore(version.spec, tensors, **version.settings)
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


def load_experts(versions: VersionStore, version: Version) -> "Experts":
    from robot_cl.learn.methods.experts import Experts
    from robot_cl.learn.weights import EXPERTS, unpacked

    return Experts(**unpacked(versions.weights(version.name), version.name)[1][EXPERTS])


class VersionedPolicy:
    """A stored version as a policy, which puts its name on each chunk."""

    def __init__(self, workspace: Path, version: Version, policy: Config, device: str) -> None:
        self.spec = version.spec
        self._name = version.name
        versions = VersionStore(workspace)
        loaded = load_policy(versions, version, policy)
        self._policy: Policy = loaded
        self.history, self.sees_past_images = history_of(loaded)
        self.commanded_joints = getattr(loaded, "commanded_joints", None)
        if not is_small(loaded):
            from robot_cl.learn.hardware import choose_device

            loaded.to(choose_device(device))
        if version.experts:
            from robot_cl.learn.methods.experts import Routed

            self._policy = Routed(loaded, load_experts(versions, version))
        if version.residual:
            from robot_cl.learn.methods.residual.policy import Corrected, Residual

            residual = Residual.restore(versions.weights(version.name))
            self._policy = Corrected(loaded, residual, version.residual["instructions"])

    def infer(self, requests: Sequence[Request]) -> list[Chunk]:
        return [replace(chunk, version=self._name) for chunk in self._policy.infer(requests)]


_recent: dict[tuple[Path, str, str, str], VersionedPolicy] = {}


def _loaded(workspace: Path, version: Version, policy: Config, device: str) -> VersionedPolicy:
    """Keeps the three last used, as the gate alternates the candidate, the current and a best."""
    key = workspace, version.name, version.created, device
    if key in _recent:
        _recent[key] = _recent.pop(key)
    else:
        if len(_recent) == 3:
            del _recent[next(iter(_recent))]
        _recent[key] = VersionedPolicy(workspace, version, policy, device)
    return _recent[key]
