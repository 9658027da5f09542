"""Runs an exported version with onnxruntime, on Python 3.10 and without torch."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from robot_cl.core import Chunk, InputError, Observation, Request, Spec
from robot_cl_policies import onnx_folder
from robot_cl_policies.onnx_folder import MANIFEST, MODEL

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


class OnnxPolicy:
    """The policy in a folder that `robot-cl export format=onnx` wrote.

    Args:
        device: cpu, cuda, cuda:N, or auto for CUDA where onnxruntime has it.

    Attributes:
        version: The name of the version that was exported.
    """

    def __init__(self, folder: str | Path, device: str = "auto") -> None:
        folder = Path(folder).expanduser()
        self._manifest, model = onnx_folder.read(folder)
        self.spec, self.version = self._manifest.spec, self._manifest.version
        self.history, self.sees_past_images = self._manifest.history, False
        runtime = _runtime()
        providers = _providers(device, runtime.get_available_providers())
        shape = [self._manifest.horizon, len(self.spec.action_names)]
        try:
            self._session = runtime.InferenceSession(model, _options(runtime), providers)
            if fits := self._session.get_outputs()[0].shape[1:] == shape:
                # The first run is also the slow one, which no robot should wait for.
                self.infer([_blank(self.spec)])
        except Exception as error:  # The runtime's errors have no narrower base in common.
            raise InputError(
                f"onnxruntime {runtime.__version__} cannot run {folder / MODEL}: "
                f"{str(error).strip()[:300]} Upgrade onnxruntime, or export the version again."
            ) from error
        if not fits:
            raise onnx_folder.damaged(folder, f"{MODEL} gives other actions than {MANIFEST} says")
        if device.startswith("cuda") and _CUDA not in self._session.get_providers():
            raise _no_cuda(device)  # The runtime falls back to the CPU by itself.

    def infer(self, requests: Sequence[Request]) -> list[Chunk]:
        if not requests:
            return []
        manifest = self._manifest
        [actions] = self._session.run(["actions"], manifest.inputs(requests))
        return [
            Chunk(rows, each.observation.time, manifest.period_s, self.version, manifest.replan_s)
            for rows, each in zip(actions.astype(np.float64), requests, strict=True)
        ]


def _runtime() -> Any:
    # Its official builds report to Microsoft, and read this only as they start.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError as error:
        raise InputError(
            f"An ONNX export needs onnxruntime ({error}): pip install 'robot-cl[onnx]'"
        ) from error
    return onnxruntime


def _providers(device: str, available: Sequence[str]) -> list[Any]:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", device):
        raise InputError(f"device must be auto, cpu, cuda or cuda:N, not {device[:200]!r}.")
    if device != "cpu" and _CUDA in available:
        return [(_CUDA, {"device_id": int(device.partition(":")[2] or 0)}), _CPU]
    if device.startswith("cuda"):
        raise _no_cuda(device)
    return [_CPU]


def _options(runtime: Any) -> Any:
    options = runtime.SessionOptions()
    options.intra_op_num_threads = _thread_count()
    # A thread that spins between requests takes a core from the control loop.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.inter_op.allow_spinning", "0")
    options.add_session_config_entry("session.load_model_format", "ONNX")
    return options


def _thread_count() -> int:
    """Left to itself, the runtime takes every core of the machine, whichever it was given."""
    if (wanted := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(wanted):
        return int(wanted)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _blank(spec: Spec) -> Request:
    images = {each.name: np.zeros((each.height, each.width, 3), np.uint8) for each in spec.cameras}
    return Request(Observation(0.0, np.zeros(len(spec.joints)), images, {}), "", "", "", 0.0)


def _no_cuda(device: str) -> InputError:
    return InputError(
        f"onnxruntime cannot use device={device} here. Install onnxruntime-gpu in its place, for "
        "this machine's CUDA, or use device=cpu."
    )
