"""The processes that train one model together, as `accelerate launch` or `torchrun` start them."""

import datetime
import os
from collections.abc import Sequence

import torch
from torch import Tensor

from robot_cl.core import InputError

_TIMEOUT = datetime.timedelta(hours=12)
"""One process may wait this long for another to fill its cache."""


class ProcessGroup:
    """Communicates between those processes. A single process needs no Accelerate."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.rank, self.size = device, 0, 1
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            try:
                from accelerate import PartialState
            except ImportError as error:
                raise InputError(
                    "Training in several processes needs: pip install 'robot-cl[lerobot]'"
                ) from error
            state = PartialState(cpu=device.type == "cpu", timeout=_TIMEOUT)
            self.rank, self.size = state.process_index, state.num_processes
            self.device = device if device.type == "cpu" else state.device

    @property
    def is_main_process(self) -> bool:
        """Only the main process saves checkpoints and versions, and runs the gate."""
        return self.rank == 0

    def barrier(self) -> None:
        """Blocks until every process has called this."""
        self.all_reduce([torch.zeros(1, device=self.device)])

    def all_reduce(self, tensors: Sequence[Tensor]) -> None:
        """Replaces each tensor by its sum over all processes."""
        if self.size > 1:
            sums = torch.cat([tensor.flatten() for tensor in tensors])
            torch.distributed.all_reduce(sums)
            totals = sums.split([tensor.numel() for tensor in tensors])
            for tensor, total in zip(tensors, totals, strict=True):
                tensor.copy_(total.view_as(tensor))

    def broadcast(self, data: bytes) -> bytes:
        """Returns the main process's `data` in every process."""
        if self.size == 1:
            return data
        length = torch.tensor(len(data), device=self.device)
        torch.distributed.broadcast(length, 0)
        buffer = torch.zeros(int(length), dtype=torch.uint8, device=self.device)
        if self.is_main_process and data:
            buffer.copy_(torch.frombuffer(bytearray(data), dtype=torch.uint8))
        torch.distributed.broadcast(buffer, 0)
        return buffer.cpu().numpy().tobytes()

    def check_agreed(self, run: str) -> None:
        """Raises in every process unless all have the same fingerprint."""
        differs = self.broadcast(run.encode()) != run.encode()
        differing = torch.tensor([float(differs)], device=self.device)
        self.all_reduce([differing])
        if differing.item():
            raise InputError(
                "The training processes differ in their settings, episodes or parent version. Give "
                "each the same command, and the same workspace or a copy made by `robot-cl pull`."
            )
