"""Writes a training's curves for TensorBoard, and on request to Weights & Biases."""

import contextlib
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from robot_cl.core import InputError
from robot_cl.learn.config import Schedule

_POINTS = 200


class Curves:
    """Logs the loss, averaged into about 200 points. It is `enabled` only in the main process."""

    def __init__(self, folder: Path, schedule: Schedule, enabled: bool) -> None:
        self._folder, self._schedule, self._enabled = folder, schedule, enabled
        self._losses: list[float] = []
        self._stack = contextlib.ExitStack()
        self._board: Any = None
        self._wandb: Any = None

    def __enter__(self) -> Self:
        if self._enabled and self._schedule.wandb is not None:
            self._wandb = self._stack.enter_context(self._open_wandb())
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.close()

    def add(self, done: int, loss: float, metrics: Mapping[str, float]) -> None:
        if not self._enabled:
            return
        self._losses.append(loss)
        if done % max(self._schedule.steps // _POINTS, 1) == 0 or done == self._schedule.steps:
            metrics = {"loss": statistics.fmean(self._losses), **metrics}
            self._losses.clear()
        if self._board is None:
            from tensorboardX import SummaryWriter

            # After an interruption, this hides the points beyond the checkpoint.
            writer = SummaryWriter(str(self._folder), purge_step=done, flush_secs=5)
            self._board = self._stack.enter_context(writer)
        for name, value in metrics.items():
            self._board.add_scalar(name, value, done)
        if self._wandb is not None and metrics:
            self._wandb.log(dict(metrics), step=done)

    def _open_wandb(self) -> Any:
        try:
            import wandb
        except ImportError:
            raise InputError("train.wandb needs: pip install 'robot-cl[wandb]'") from None
        self._folder.mkdir(parents=True, exist_ok=True)
        project, recipe = str(self._schedule.wandb), self._schedule.recipe
        try:
            return wandb.init(
                project=project, name=self._folder.name, dir=self._folder, config=recipe
            )
        except wandb.Error as error:
            raise InputError(
                f"Weights & Biases did not start: {error} Run `wandb login`, or set "
                "WANDB_MODE=offline."
            ) from error
