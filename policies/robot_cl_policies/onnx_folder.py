"""The folder of an ONNX export: a model, and a manifest that says how to feed it.

The model takes float32 `joints` (B, J), uint8 `image0`, `image1`, ... (B, height, width, 3) in the
order of the spec's cameras, and perhaps float32 `words` (B, 128) from `language.encode`. One with
a history or a sampling head also takes the arrays of `context.Context`. It gives `actions`
(B, horizon, A). Joints and actions are in the spec's order and units.
"""

import dataclasses
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import InputError, Request, Spec
from robot_cl_policies import antialias, language
from robot_cl_policies.context import Context
from robot_cl_policies.images import cropped

MODEL, MANIFEST = "model.onnx", "policy.json"
FORMAT_VERSION = 2

_HINT = "Copy the whole folder again, or write a new one with `robot-cl export format=onnx to=DIR`."


@dataclass(frozen=True)
class Manifest:
    version: str
    spec: Spec
    horizon: int
    period_s: float
    replan_s: float | None
    crop: float
    """The central fraction of each image's height and width that is used."""
    sizes: Mapping[str, tuple[int, int]]
    """The height and width to which each camera's images are then resized."""
    reads_instructions: bool
    history: int = 1
    """The number of steps whose joints it sees. Format 1 has neither this nor `samples`."""
    samples: bool = False

    def inputs(self, requests: Sequence[Request]) -> dict[str, NDArray[Any]]:
        """Returns what the model takes, in its order."""
        observations = [request.observation for request in requests]
        inputs = {"joints": np.array([seen.joints for seen in observations], np.float32)}
        for number, name in enumerate(self.spec.camera_names):
            images = (cropped(seen.images[name], self.crop) for seen in observations)
            inputs[f"image{number}"] = np.stack(
                [antialias.resized(image, self.sizes[name]) for image in images]
            )
        if self.reads_instructions:
            inputs["words"] = np.stack([language.encode(each.instruction) for each in requests])
        return inputs | Context(self.spec, self.horizon, self.history, self.samples).of(requests)


def write(folder: Path, manifest: Manifest, model: bytes) -> None:
    fields = {
        "format_version": FORMAT_VERSION,
        **dataclasses.asdict(manifest),
        "model_sha256": hashlib.sha256(model).hexdigest(),
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MODEL).write_bytes(model)
    (folder / MANIFEST).write_text(json.dumps(fields | {"checksum": _checksum(fields)}, indent=2))


def read(folder: Path) -> tuple[Manifest, bytes]:
    """Returns the manifest and the model, both verified."""
    fields = _fields(folder)
    model = _contents(folder, MODEL)
    # Every tensor that is kept in another file has this key, and the runtime would open the file.
    if b"location" in model:
        raise InputError(
            f"{folder / MODEL} keeps external data in other files, which its checksum does not "
            "cover, so it is not opened. Use a folder that `robot-cl export format=onnx` wrote."
        )
    if hashlib.sha256(model).hexdigest() != fields.pop("model_sha256", None):
        raise damaged(folder, f"{MODEL} fails its checksum")
    try:
        sizes = {name: (height, width) for name, (height, width) in fields["sizes"].items()}
        fields.update(spec=Spec.from_json(fields["spec"]), sizes=sizes)
        return Manifest(**fields), model
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise damaged(folder, f"{MANIFEST} does not describe a policy ({error!r})") from error


def damaged(folder: Path, cause: str) -> InputError:
    return InputError(f"The ONNX export {folder} is damaged: {cause}. {_HINT}")


def _fields(folder: Path) -> dict[str, Any]:
    if not any((folder / name).is_file() for name in (MANIFEST, MODEL)):
        raise InputError(
            f"{folder} is not a folder with {MANIFEST} and {MODEL}. Give the one that `robot-cl "
            "export format=onnx to=DIR` wrote."
        )
    try:
        fields: dict[str, Any] = json.loads(_contents(folder, MANIFEST))
        newer = fields["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise damaged(folder, f"{MANIFEST} is unreadable") from error
    if newer:
        raise InputError(
            f"A newer robot-cl wrote {folder}, in format {fields['format_version']}. Upgrade "
            "robot-cl here."
        )
    if fields.pop("checksum", None) != _checksum(fields):
        raise damaged(folder, f"{MANIFEST} fails its checksum")
    del fields["format_version"]
    return fields


def _contents(folder: Path, name: str) -> bytes:
    if not (folder / name).is_file():
        raise damaged(folder, f"{name} is missing")
    return (folder / name).read_bytes()


def _checksum(fields: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
