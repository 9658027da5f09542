"""The one training loop."""

import contextlib
import logging
import signal
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from robot_cl.core import InputError
from robot_cl.learn import checkpoint
from robot_cl.learn.method import Method
from robot_cl.learn.replay import ReplayView, task_of
from robot_cl.learn.trainable import TrainablePolicy
from robot_cl.progress import progress_bar

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int
    seed: int
    checkpoint_s: float


def choose_device(name: str) -> torch.device:
    """Resolves "auto" to CUDA, else MPS, else the CPU, and checks that the device works."""
    if name == "auto":
        mps = torch.backends.mps.is_available()
        name = "cuda" if torch.cuda.is_available() else "mps" if mps else "cpu"
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).strip().splitlines()[0][:200]
        raise InputError(f"Cannot use device={name} ({cause}). Try device=cpu.") from error


def train(
    policy: TrainablePolicy,
    view: ReplayView,
    method: Method,
    task: str,
    schedule: Schedule,
    device: torch.device,
    checkpoint_path: Path,
    description: str,
) -> None:
    """Trains in place, continuing from `checkpoint_path` if it exists.

    Each step's randomness comes from the seed and the step's number alone, so an interrupted run
    ends with the same weights as an unbroken one.
    """
    optimizer = method.update.start(policy.to(device).train())
    done = 0
    if checkpoint_path.exists():
        state = checkpoint.load(checkpoint_path)
        policy.load_state_dict(state["policy"])
        optimizer.load_state_dict(state["optimizer"])
        done = state["steps"]
        _log.info("Resuming %s from step %d.", task, done)

    pools = view.pools(task_of)
    saved_at = time.monotonic()
    with progress_bar(description, schedule.steps, "steps", done) as bar, _defer_ctrl_c() as stop:
        for step in range(done, schedule.steps):
            rng = np.random.default_rng([schedule.seed, step])
            torch.default_generator.manual_seed(noise_seed := int(rng.integers(1 << 62)))
            if device.type != "cpu":
                torch.manual_seed(noise_seed)
            batch = view.batch(method.sampler.draw(pools, task, schedule.batch_size, rng), device)
            loss = torch.stack(
                [term(policy, batch).mean() for term in method.losses.values()]
            ).sum()
            if not loss.isfinite():
                raise InputError(
                    f"The loss stopped being a number at step {step}. No version was saved. "
                    "Lower method.update.learning_rate."
                )
            method.update.apply(optimizer, loss, step, schedule.steps)
            bar.set_postfix_str(f"loss {loss.item():.3f}", refresh=False)
            bar.update()
            if stop.is_set() or time.monotonic() - saved_at >= schedule.checkpoint_s:
                state = {"policy": policy.state_dict(), "optimizer": optimizer.state_dict()}
                checkpoint.save(checkpoint_path, {"steps": step + 1, **state})
                saved_at = time.monotonic()
                if stop.is_set():
                    break
    policy.train(False)


@contextlib.contextmanager
def _defer_ctrl_c() -> Iterator[threading.Event]:
    """Holds a Ctrl-C back until the block ends, as a half-applied step cannot be resumed."""
    pressed = threading.Event()
    on_main_thread = threading.current_thread() is threading.main_thread()
    if not on_main_thread or not callable(signal.getsignal(signal.SIGINT)):
        yield pressed
        return
    previous = signal.signal(signal.SIGINT, lambda *_: pressed.set())
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, previous)
    if pressed.is_set():
        raise KeyboardInterrupt
