"""What every training shares: it runs once, in one process, with torch set up for it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from robot_cl.store.locks import locked
from robot_cl.workspace.versions import Version
from robot_cl.workspace.workspace import Workspace

SMALL_THREADS = 4
"""More only slow a small network down."""
_LARGE_BLOCK_BYTES = 31 * 2**20


def checkpoint_of(workspace: Workspace, run: str) -> Path:
    return workspace.path / "training" / f"{run}.safetensors"


def finished(workspace: Workspace, run: str) -> Version | None:
    store = workspace.versions
    return next(
        (v for v in store.versions(None) if v.fingerprint == run and store.is_sound(v.name)), None
    )


def only_one(checkpoint: Path) -> contextlib.AbstractContextManager[None]:
    refusal = "Another process is running this same training. Wait for it."
    return locked(checkpoint.with_suffix(".lock"), refusal)


@contextlib.contextmanager
def torch_settings(seed: int, threads: int) -> Iterator[None]:
    """Sets torch's global state for training, and leaves it as the caller had it."""
    # Once glibc has freed so large a block, it keeps a step's memory for the next. Fetching it
    # from the system each time takes a quarter of a small policy's training.
    np.empty(_LARGE_BLOCK_BYTES, np.uint8)
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    for kind in (np.float32, np.float64):
        np.finfo(kind)  # It warns if it first measures a type while denormals are flushed.
    torch.set_flush_denormal(True)  # A peaked softmax is full of them, and they are slow.
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before)
