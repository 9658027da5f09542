"""Chooses the device and the precision of a training."""

import contextlib

import torch

from robot_cl.core import InputError
from robot_cl.core.text import first_line
from robot_cl.learn.distributed import ProcessGroup

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class Hardware:
    """The device, the process group and the precision of the arithmetic. Weights stay float32."""

    def __init__(self, device: str, precision: str) -> None:
        self.group = ProcessGroup(choose_device(device))
        self.device = self.group.device
        self.precision = best_precision(self.device) if precision == "auto" else precision

    def autocast(self) -> contextlib.AbstractContextManager[object]:
        if self.precision == "fp32":
            return contextlib.nullcontext()
        return torch.autocast(self.device.type, _DTYPES[self.precision])

    def scaler(self) -> torch.GradScaler:
        """Returns the loss scaler, without which small gradients vanish in fp16."""
        return torch.GradScaler(self.device.type, enabled=self.precision == "fp16")


def choose_device(name: str) -> torch.device:
    """Resolves "auto" to CUDA, else MPS, else the CPU, and checks that the device works."""
    if name == "auto":
        mps = torch.backends.mps.is_available()
        name = "cuda" if torch.cuda.is_available() else "mps" if mps else "cpu"
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = first_line(error)
        raise InputError(f"Cannot use device={name} ({cause}). Try device=cpu.") from error


def best_precision(device: torch.device) -> str:
    """Returns the fastest precision. Emulated bf16 is several times slower than fp32."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"
