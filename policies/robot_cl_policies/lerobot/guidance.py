"""Real-time chunking: steers a flow policy's new chunk towards the actions that will run anyway."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lerobot.configs import RTCAttentionSchedule
from lerobot.policies.rtc.configuration_rtc import RTCConfig
from lerobot.policies.rtc.modeling_rtc import RTCProcessor
from torch import Tensor

from robot_cl.core import Floats, Request

_STEP_COUNTS = {"smolvla": "num_steps", "pi0": "num_inference_steps", "pi05": "num_inference_steps"}
"""The policies that can be guided, and what each calls its number of Euler steps."""
_EPSILON_S = 1e-6


@dataclass(frozen=True)
class Overlap:
    """The first rows of a new chunk, as the old plan has them."""

    actions: Floats
    """(rows, A), in the spec's order and units."""
    delay: int
    """How many of the rows are due before the new chunk arrives."""


def overlap(request: Request, period: float, horizon: int) -> Overlap | None:
    """Reads `pending` at the new chunk's times, as the control loop would run it."""
    pending = request.pending
    # Guided by a broken plan, the next would be broken too, and so on for ever.
    if pending is None or not request.delay_s > 0 or not np.isfinite(pending.actions).all():
        return None
    since_start = request.observation.time - pending.start + period * np.arange(horizon)
    rows = since_start[since_start + _EPSILON_S < pending.end - pending.start] / pending.period
    if not len(rows) or not len(pending.actions):
        return None
    known = np.arange(len(pending.actions))
    actions = np.stack([np.interp(rows, known, column) for column in pending.actions.T], axis=1)
    return Overlap(actions, math.ceil(min((request.delay_s - _EPSILON_S) / period, len(rows))))


def settings_for(config: Any) -> Any:
    """Returns a LeRobot policy's `RTCConfig`, or None if it is not to be guided."""
    if config.type not in _STEP_COUNTS:
        return None
    if config.rtc_config is not None:
        return config.rtc_config if config.rtc_config.enabled else None
    return RTCConfig(
        prefix_attention_schedule=RTCAttentionSchedule.EXP,
        # A step corrects weight / steps of the error, so any larger weight overshoots.
        max_guidance_weight=float(getattr(config, _STEP_COUNTS[config.type])),
        execution_horizon=config.chunk_size,
    )


def padded(overlaps: Sequence[Overlap | None], horizon: int, width: int) -> Tensor:
    """Returns (B, horizon, width) actions, which are zero where there is no old plan."""
    actions = np.zeros((len(overlaps), horizon, width), np.float32)
    for rows, each in zip(actions, overlaps, strict=True):
        if each is not None:
            rows[: len(each.actions)] = each.actions
    return torch.from_numpy(actions)


class Guide:
    """Applies LeRobot's `RTCProcessor` sample by sample, as it takes one delay for a whole batch.

    The processor does not differentiate through the model, which can therefore still take the
    whole batch in one pass, and keep no graph.

    Args:
        targets: The `padded` overlaps, as the model would predict them.
    """

    def __init__(self, settings: Any, overlaps: Sequence[Overlap | None], targets: Tensor) -> None:
        self._processor = RTCProcessor(settings)
        self._guided = {
            index: (targets[index, : len(each.actions)], each.delay)
            for index, each in enumerate(overlaps)
            if each is not None
        }

    def steer(self, noisy: Tensor, velocity: Tensor, time: float) -> Tensor:
        """Corrects the (B, H, A) velocity of noisy chunks, at a flow time at which 1 is noise."""
        steered = velocity.clone()
        for index, (target, delay) in self._guided.items():
            steered[index] = self._processor.denoise_step(
                noisy[index], target, delay, time, lambda _, own=velocity[index, None]: own
            )
        return steered

    @contextlib.contextmanager
    def inside(self, model: Any) -> Iterator[None]:
        """Stands in for the processor of LeRobot's own sampler, and leaves no trace to be saved."""
        before = model.config.rtc_config, model.rtc_processor
        model.config.rtc_config, model.rtc_processor = self._processor.rtc_config, self
        try:
            yield
        finally:
            model.config.rtc_config, model.rtc_processor = before

    def denoise_step(
        self,
        x_t: Tensor,
        time: float,
        original_denoise_step_partial: Callable[[Tensor], Tensor],
        **_: Any,
    ) -> Tensor:
        """With `is_debug_enabled`, all that the sampler calls. The names are LeRobot's."""
        return self.steer(x_t, original_denoise_step_partial(x_t), time)

    def is_debug_enabled(self) -> bool:
        return False
