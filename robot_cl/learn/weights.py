"""Packs a policy's weights into a version's files, so that frozen ones are stored only once."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from robot_cl.learn import checkpoint
from robot_cl.learn.trainable import Pretrained, TrainablePolicy
from robot_cl.workspace.versions import Version, VersionStore

_CARRIED = "carried/"


def packed(
    policy: TrainablePolicy, inherited: Sequence[Path], carried: dict[str, Any] | None = None
) -> tuple[bytes, list[bytes | Path]]:
    """Returns the file of trained weights, and the files of frozen ones.

    Args:
        inherited: The parent's frozen files. Those whose tensors are unchanged are used again.
        carried: What the method hands to the next training. It goes with the trained weights.
    """
    beside = {_CARRIED + k: v for k, v in checkpoint.flattened(carried).items()} if carried else {}
    if not isinstance(policy, Pretrained):
        return as_file(policy.state_dict() | beside), []
    trained, frozen = policy.tensors()
    files: list[bytes | Path] = []
    for path in inherited:
        held = safetensors.torch.load_file(path)
        if all(key in frozen and _equal(frozen[key], value) for key, value in held.items()):
            files.append(path)
            frozen = {key: value for key, value in frozen.items() if key not in held}
    if frozen:
        files.append(as_file({key: _narrowed(value) for key, value in frozen.items()}))
    return as_file(trained | beside), files


def unpacked(weights: bytes, version: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Returns the trained weights in that file, and what the method carried."""
    tensors = safetensors.torch.load(weights)
    keys = [key for key in tensors if key.startswith(_CARRIED)]
    beside = {key.removeprefix(_CARRIED): tensors.pop(key) for key in keys}
    return tensors, checkpoint.nested(beside, f"Version {version}") if beside else {}


def network_tensors(versions: VersionStore, version: Version) -> dict[str, Tensor]:
    """Returns the trained and the frozen tensors of a version's network, without any residual."""
    tensors = {} if version.residual else unpacked(versions.weights(version.name), version.name)[0]
    for path in versions.frozen_files(version.name):
        tensors |= safetensors.torch.load_file(path)
    # A residual freezes its parent's whole file, with whatever that version's method carried.
    return {key: value for key, value in tensors.items() if not key.startswith(_CARRIED)}


def _equal(tensor: Tensor, stored: Tensor) -> bool:
    return tensor.cpu().equal(stored.to(tensor.dtype))


def _narrowed(tensor: Tensor) -> Tensor:
    """Converts a tensor to bfloat16 if that loses nothing, as for weights published in it."""
    if tensor.dtype == torch.float32 and (narrow := tensor.bfloat16()).float().equal(tensor):
        return narrow
    return tensor


def as_file(tensors: Mapping[str, Tensor]) -> bytes:
    """Returns a safetensors file. It copies the tensors, as that format refuses tied weights."""
    copies = {k: v.cpu().clone(memory_format=torch.contiguous_format) for k, v in tensors.items()}
    return safetensors.torch.save(copies)
