"""Traces a policy into an ONNX folder, and checks that the two act alike."""

import contextlib
import importlib.util
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from robot_cl.core import InputError, Observation, Request
from robot_cl_policies import onnx_folder
from robot_cl_policies.normalizer import spans
from robot_cl_policies.onnx_folder import Manifest
from robot_cl_policies.onnx_policy import OnnxPolicy

Act = Callable[[Mapping[str, Tensor], Tensor, Any, Mapping[str, Tensor]], Tensor]
"""Maps resized images by camera, joints, word codes or None, and the arrays of a `Context`, to
(B, horizon, A) actions."""

_OPSET = 18
_TOLERANCE = 1e-4
"""The maximum difference, as a fraction of an action's range."""
_MAX_BYTES = 2 * 10**9
"""ONNX cannot hold more in one file."""


def export(policy: Any, act: Act, manifest: Manifest, folder: Path) -> float:
    """Returns the largest difference from `policy.infer`, as a fraction of an action's range."""
    needs = ("onnx", "onnxscript", "onnxruntime")
    if missing := [name for name in needs if importlib.util.find_spec(name) is None]:
        raise InputError(
            f"Exporting to ONNX needs {', '.join(missing)}: pip install 'robot-cl[onnx]'"
        )
    if sum(weight.nbytes for weight in policy.parameters()) > _MAX_BYTES:
        raise InputError(
            f"{manifest.version} has over 2 GB of weights, too many for one ONNX file. Serve it "
            "with torch, or learn a smaller policy."
        )
    requests = _probes(policy)
    # Traced with a batch of two, as one would be taken for a constant.
    inputs = manifest.inputs(requests[:2])
    model = _traced(_Graph(policy, act, manifest.spec.camera_names, [*inputs]), inputs)
    onnx_folder.write(folder, manifest, model)
    exported = OnnxPolicy(folder, "cpu")
    difference = float(np.max([_difference(policy, exported, requests[:n]) for n in (1, 3)]))
    if not difference <= _TOLERANCE:
        raise InputError(
            f"In ONNX, the actions of {manifest.version} differ from its own by {difference:.2g} "
            f"of their range, more than {_TOLERANCE:g}, so nothing was written. Install the "
            "versions of torch, onnxscript and onnxruntime in constraints.txt, or serve it with "
            "torch."
        )
    return difference


class _Graph(nn.Module):
    """Takes the inputs of `Manifest.inputs`, in the order of `names`."""

    def __init__(
        self, policy: nn.Module, act: Act, cameras: Sequence[str], names: Sequence[str]
    ) -> None:
        super().__init__()
        self.policy, self._act, self._cameras, self._names = policy, act, cameras, names

    def forward(self, inputs: list[Tensor]) -> Tensor:
        named = dict(zip(self._names, inputs, strict=True))
        images = {name: named.pop(f"image{n}") for n, name in enumerate(self._cameras)}
        joints, words = named.pop("joints"), named.pop("words", None)
        return self._act(images, joints, words, named)


def _traced(graph: nn.Module, inputs: Mapping[str, Any]) -> bytes:
    with torch.no_grad(), _quiet():
        program = torch.onnx.export(
            graph.eval(),
            ([torch.from_numpy(value) for value in inputs.values()],),
            input_names=list(inputs),
            output_names=["actions"],
            dynamic_shapes=([{0: "batch"} for _ in inputs],),
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    # These are stack traces, with this machine's paths.
    for part in (model.graph, *model.graph.node):
        del part.metadata_props[:]
    return bytes(model.SerializeToString())


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of its own internals, which a user can do nothing about."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def _probes(policy: Any) -> list[Request]:
    """Returns requests with joints like those of training, and images at the cameras' own size."""
    rng, joints = np.random.default_rng(0), policy.normalization()["joints"]
    spec, std = policy.spec, np.array(joints["std"])
    requests = []
    for instruction in ("pick up the cube", "stop", "put the red block on the blue one"):
        images = {}
        for camera in spec.cameras:
            # Blocks, as single pixels of noise would be resized to an even grey.
            blocks = rng.integers(0, 256, (11, 11, 3), np.uint8)
            rows, columns = (np.arange(n) * 11 // n for n in (camera.height, camera.width))
            images[camera.name] = blocks[rows][:, columns]
        seen = Observation(0.0, rng.normal(joints["mean"], std), images, {})
        before = replace(seen, time=-1 / spec.rate_hz, joints=seen.joints - 0.1 * std)
        requests.append(Request(seen, instruction, "probe", "probe", 0.0, past=[before]))
    # The last arrives late, so that it is guided.
    [plan] = policy.infer(requests[:1])
    requests[-1] = replace(requests[-1], pending=plan, delay_s=plan.period)
    return requests


def _difference(policy: Any, exported: OnnxPolicy, requests: Sequence[Request]) -> float:
    wanted, found = (np.stack([c.actions for c in p.infer(requests)]) for p in (policy, exported))
    # Where an action has no limits, its size stands in for its range.
    ranges = np.maximum(spans(policy.spec.action.dimensions).numpy(), abs(wanted).max(axis=(0, 1)))
    return float((abs(found - wanted) / ranges).max())
