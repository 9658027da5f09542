"""Saves a training run's state, without pickle."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from robot_cl.core import InputError
from robot_cl.store.files import DamagedError, stamped, unstamped, write_atomically

_STRUCTURE = "structure"
_BLANK = b"-" * 64
"""What stands in the place of the checksum, in the file's header, while the file is hashed."""


def save(path: Path, state: dict[str, Any]) -> None:
    """Writes nested dicts, lists, numbers and tensors as one safetensors file."""
    data = safetensors.torch.save(flattened(state), {"sha256": _BLANK.decode()})
    write_atomically(path, data.replace(_BLANK, _digest(data), 1))


def parse(data: bytes, path: Path) -> dict[str, Any]:
    """Returns the state in the contents of the file `path`."""
    stored = re.search(rb'"sha256":"([0-9a-f]{64})"', data)
    if stored is None or _digest(data.replace(stored[1], _BLANK, 1)) != stored[1]:
        raise DamagedError(
            f"The training checkpoint {path} is damaged: it fails its checksum. Delete it to train "
            "this task from the start. No episode or version is affected."
        )
    return nested(safetensors.torch.load(data), path)


def flattened(state: dict[str, Any]) -> dict[str, torch.Tensor]:
    """Returns the tensors in a nested state, and one more that holds the rest of it as JSON."""
    tensors: dict[str, torch.Tensor] = {}
    structure = json.dumps(stamped({"state": _pack(state, tensors)})).encode()
    return tensors | {_STRUCTURE: torch.tensor(list(structure), dtype=torch.uint8)}


def nested(tensors: dict[str, torch.Tensor], path: Path | str) -> dict[str, Any]:
    """Undoes `flattened`."""
    structure = unstamped(json.loads(bytes(tensors[_STRUCTURE].tolist())), path)
    state: dict[str, Any] = _unpack(structure["state"], tensors)
    return state


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest().encode()


def _pack(value: Any, tensors: dict[str, torch.Tensor]) -> Any:
    if isinstance(value, torch.Tensor):
        key = str(len(tensors))
        # Its memory layout is kept too, because that decides the order in which sums are rounded.
        order = sorted(range(value.ndim), key=value.stride().__getitem__, reverse=True)
        tensors[key] = value.detach().cpu().permute(order).contiguous().clone()
        return {"tensor": key, "axes": [order.index(axis) for axis in range(value.ndim)]}
    if isinstance(value, np.ndarray):
        return {"array": _pack(torch.tensor(value.copy()), tensors)}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, dict):  # As pairs, because an optimiser's keys are integers.
        return {"pairs": [[key, _pack(item, tensors)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return [_pack(item, tensors) for item in value]
    if not isinstance(value, str | int | float | None):
        raise InputError(
            f"A {type(value).__name__} cannot be stored. Have `carry` and `state_dict` return "
            "tensors, arrays, numbers and text, in dicts and lists."
        )
    return value


def _unpack(value: Any, tensors: dict[str, torch.Tensor]) -> Any:
    if isinstance(value, list):
        return [_unpack(item, tensors) for item in value]
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return _unpack(value["array"], tensors).numpy()
    if "tensor" in value:
        return tensors[value["tensor"]].permute(value["axes"]).clone()
    return {key: _unpack(item, tensors) for key, item in value["pairs"]}
