"""Trains and stores a version exactly once. Policies and reward models all go through this."""

import contextlib
import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from robot_cl.core import InputError
from robot_cl.learn.distributed import ProcessGroup
from robot_cl.learn.hardware import Hardware
from robot_cl.store.locks import locked
from robot_cl.workspace.versions import Version, fingerprint
from robot_cl.workspace.workspace import Workspace

SMALL_THREADS = 4
"""More threads than this only slow a small network down."""
_LARGE_BLOCK_BYTES = 31 * 2**20
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory")
"""The error is recognised by its text, as only CUDA has an exception of its own for it."""
_log = logging.getLogger(__name__)


@dataclass
class TrainingRun:
    """One training, which `training_run` opens. Call `claim`, then train, then call `store`."""

    workspace: Workspace
    group: ProcessGroup
    locks: contextlib.ExitStack
    fingerprint: str = ""
    """The hash of everything that decides the weights."""
    _version: Version | None = None
    _checkpoints: set[Path] = field(default_factory=set)

    def claim(self, inputs: Mapping[str, Any], name: str | None = None) -> bool:
        """Locks the training with these inputs. Returns False if its version is already stored.

        Args:
            inputs: Everything that decides the weights, as JSON.
            name: The name that the new version will get, which must be free.
        """
        self.fingerprint = fingerprint(inputs)
        self.group.check_agreed(self.fingerprint)
        if self.group.is_main_process:
            refusal = "Another process is running this same training. Wait for it."
            self.locks.enter_context(locked(self.checkpoint().with_suffix(".lock"), refusal))
            self._version = stored_version(self.workspace, self.fingerprint)
        reused = self._version.name if self._version else ""
        if reused := self.group.broadcast(reused.encode()).decode():
            _log.info("Version %s was trained in just this way, so it is reused.", reused)
            return False
        if name is not None:
            self.workspace.versions.check_free(name)
        return True

    @property
    def version(self) -> Version:
        """The stored result. Only the main process has it."""
        assert self._version is not None
        return self._version

    def checkpoint(self, phase: str = "") -> Path:
        """Returns the file from which the training, or one of its phases, resumes."""
        path = self.workspace.path / "training" / f"{self.fingerprint}{phase}.safetensors"
        self._checkpoints.add(path)
        return path

    def store(self, record: Version, weights: bytes, frozen: Iterable[bytes | Path]) -> Version:
        """Adds the version to the workspace, and deletes the checkpoints."""
        self._version = self.workspace.versions.add(record, weights, frozen)
        for path in self._checkpoints:
            path.unlink(missing_ok=True)
        return self._version


@contextlib.contextmanager
def training_run(
    workspace: Workspace, hardware: Hardware, *, seed: int, threads: int, memory_hint: str
) -> Iterator[TrainingRun]:
    """Sets torch up for a training. `memory_hint` tells the user how to need less memory."""
    try:
        with torch_settings(seed, threads), contextlib.ExitStack() as locks:
            yield TrainingRun(workspace, hardware.group, locks)
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, RuntimeError) and not any(s in str(error) for s in _OUT_OF_MEMORY):
            raise
        raise InputError(f"Training ran out of memory. {memory_hint}") from error


def stored_version(workspace: Workspace, run: str) -> Version | None:
    """Returns the undamaged version with this fingerprint, if there is one."""
    store = workspace.versions
    return next(
        (v for v in store.versions(None) if v.fingerprint == run and store.is_intact(v.name)), None
    )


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
