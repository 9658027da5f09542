"""The one training loop."""

import contextlib
import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch

from robot_cl.core import InputError
from robot_cl.learn import checkpoint
from robot_cl.learn.config import Schedule
from robot_cl.learn.hardware import Hardware
from robot_cl.learn.methods.optimizers import UpdateRule
from robot_cl.learn.trainable import Network
from robot_cl.progress import progress_bar
from robot_cl.store.episode import Rows

StepCallback = Callable[[int, float], None]
"""Is called after each step with the number of steps done, and that step's loss."""

_log = logging.getLogger(__name__)


class DivergedError(InputError):
    """A loss or a gradient is NaN or infinite."""


class Objective(Protocol):
    """What is learned, and from which samples."""

    def draw(self, count: int, rng: np.random.Generator) -> Rows:
        """Returns one entry for each sample of a batch."""

    def loss(self, rows: Rows, hardware: Hardware, rng: np.random.Generator) -> torch.Tensor:
        """Returns the mean over these entries."""


class Loop:
    """Trains a network in place.

    Each step's randomness comes from the seed and the step's number alone, so an interrupted run
    ends with the same weights as an unbroken one, unless `minutes` decides its length. A batch is
    cut into parts, `accumulate` for each process, and each part has noise of its own: it does not
    matter which process takes which.
    """

    def __init__(
        self,
        network: Network,
        objective: Objective,
        update: UpdateRule,
        schedule: Schedule,
        hardware: Hardware,
        parts: Mapping[str, Any] | None = None,
    ) -> None:
        """`parts` are whatever else has a `state_dict` that must survive an interruption."""
        self._network, self._objective, self._update = network, objective, update
        self._schedule, self._hardware, self._parts = schedule, hardware, parts or {}
        self._group = hardware.group
        if schedule.batch_size < self._group.size:
            raise InputError(
                f"train.batch_size must be at least {self._group.size}, the number of processes."
            )
        self._optimizer = update.start(network.to(hardware.device).train())
        self._scaler = hardware.scaler()
        self._spent_s = 0.0

    def run(
        self,
        checkpoint_path: Path,
        subject: str,
        method_name: str = "",
        on_step: StepCallback = lambda done, loss: None,
    ) -> None:
        """Takes all steps, continuing from `checkpoint_path` if it exists.

        `subject` and `method_name` say what is learned and how, for the progress bar.
        """
        schedule = self._schedule
        done, saved_at = self._resume(checkpoint_path, subject), time.monotonic()
        description = f"{subject} ({method_name})" if method_name else subject
        with (
            progress_bar(description, schedule.steps, "steps", done) as bar,
            _defer_ctrl_c() as stop,
        ):
            while done < schedule.steps:
                began = time.monotonic()
                loss, done = self.step(done), done + 1
                on_step(done, loss)
                self._spent_s += time.monotonic() - began
                if schedule.minutes is not None and done < schedule.steps:
                    bar.total = schedule.steps = self._steps_in(schedule.minutes, done)
                bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
                bar.update()
                stopping = self._sum(stop.is_set()) > 0
                is_due = stopping or time.monotonic() - saved_at >= schedule.checkpoint_s
                if is_due and self._group.is_main_process:
                    checkpoint.save(checkpoint_path, self._state(done))
                    saved_at = time.monotonic()
                if stopping:
                    stop.set()
                    break
        self._network.train(False)

    def step(self, step: int) -> float:
        """Takes one step, and returns its loss."""
        self._optimizer.zero_grad()
        loss = self._backward(step)
        # The same parameters have gradients in every process, as each runs the same code.
        gradients = [p.grad for p in self._network.parameters() if p.grad is not None]
        self._group.all_reduce([loss, *gradients])
        if not loss.isfinite():
            raise _diverged(self._broken_loss(), step)
        self._scaler.unscale_(self._optimizer)
        if torch.nn.utils.get_total_norm(gradients).isfinite():
            self._update.apply(self._optimizer, step, self._schedule.steps)
        elif not self._scaler.is_enabled():  # A scaler skips the step as an fp16 overflow.
            raise _diverged("The gradient", step)
        self._scaler.update()
        return loss.item()

    def _steps_in(self, minutes: float, done: int) -> int:
        """Returns the steps that fit at the main process's pace, with at least one still to go."""
        steps = max(round(done * 60 * minutes / self._spent_s), done + 1)
        return self._sum(steps if self._group.is_main_process else 0)

    def _sum(self, count: int) -> int:
        """Returns the sum of `count` over all processes."""
        total = torch.tensor([int(count)], device=self._group.device)
        self._group.all_reduce([total])
        return int(total)

    def _broken_loss(self) -> str:
        return "The loss"

    def _backward(self, step: int) -> torch.Tensor:
        """Adds up the gradients of this process's parts of the batch, and returns their loss."""
        schedule, hardware = self._schedule, self._hardware
        rng = np.random.default_rng([schedule.seed, step])
        seed = int(rng.integers(1 << 62))
        rows = self._objective.draw(schedule.batch_size, rng)
        parts = min(schedule.accumulate * self._group.size, len(rows))
        total = torch.zeros((), device=hardware.device)
        for part in range(self._group.rank, parts, self._group.size):
            torch.default_generator.manual_seed(seed + part)
            if hardware.device.type != "cpu":
                torch.manual_seed(seed + part)
            some = rows[part::parts]
            loss = self._objective.loss(some, hardware, np.random.default_rng(seed + part))
            loss = loss * (len(some) / len(rows))
            torch.autograd.backward(self._scaler.scale(loss))
            total += loss.detach()
        return total

    def _state(self, steps: int) -> dict[str, object]:
        frozen = {name for name, p in self._network.named_parameters() if not p.requires_grad}
        return {
            "steps": steps,
            "total": self._schedule.steps,
            "spent_s": self._spent_s,
            "policy": {k: v for k, v in self._network.state_dict().items() if k not in frozen},
            "optimizer": self._optimizer.state_dict(),
            "scaler": self._scaler.state_dict(),
            "parts": {key: part.state_dict() for key, part in self._parts.items()},
        }

    def _resume(self, path: Path, subject: str) -> int:
        """Returns how many steps are done."""
        is_saved = self._group.is_main_process and path.exists()
        data = self._group.broadcast(path.read_bytes() if is_saved else b"")
        if not data:
            return 0
        state = checkpoint.parse(data, path)
        self._network.load_state_dict(self._network.state_dict() | state["policy"])
        self._optimizer.load_state_dict(state["optimizer"])
        self._scaler.load_state_dict(state["scaler"])
        for key, saved in state["parts"].items():
            self._parts[key].load_state_dict(saved)
        if self._schedule.minutes is not None:
            self._schedule.steps, self._spent_s = state["total"], state["spent_s"]
        _log.info("Resuming %s from step %d.", subject, state["steps"])
        return int(state["steps"])


def _diverged(what: str, step: int) -> DivergedError:
    hint = "Lower method.update.learning_rate, or set train.precision=fp32."
    if step == 0:
        hint = "No weight has changed yet, so look for a logarithm, root or norm of zero in a loss."
    return DivergedError(
        f"{what} stopped being a number at step {step}: it is NaN or infinite. No version was "
        f"saved. {hint}"
    )


@contextlib.contextmanager
def _defer_ctrl_c() -> Iterator[threading.Event]:
    """Holds a Ctrl-C back until the block ends, as a half-applied step cannot be resumed."""
    pressed = threading.Event()
    on_main_thread = threading.current_thread() is threading.main_thread()
    if not on_main_thread or not callable(signal.getsignal(signal.SIGINT)):
        yield pressed
    else:
        previous = signal.signal(signal.SIGINT, lambda *_: pressed.set())
        try:
            yield pressed
        finally:
            signal.signal(signal.SIGINT, previous)
    if pressed.is_set():
        raise KeyboardInterrupt
