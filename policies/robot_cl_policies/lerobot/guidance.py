"""Real-time chunking: steers a flow policy's new chunk towards the actions that will run anyway."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from lerobot.configs import RTCAttentionSchedule
from lerobot.policies.rtc.configuration_rtc import RTCConfig
from lerobot.policies.rtc.modeling_rtc import RTCProcessor
from torch import Tensor

from robot_cl_policies.overlap import Overlap

_STEP_COUNTS = {"smolvla": "num_steps", "pi0": "num_inference_steps", "pi05": "num_inference_steps"}
"""The policies that can be guided, and what each calls its number of Euler steps."""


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
        """LeRobot's sampler calls only this and `is_debug_enabled`, with these argument names."""
        return self.steer(x_t, original_denoise_step_partial(x_t), time)

    def is_debug_enabled(self) -> bool:
        return False
