"""Ends an episode when a reward model has seen its task done for long enough."""

import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from robot_cl.control.buffer import EPSILON_S
from robot_cl.core import Observation

_EVERY_S = 0.095
"""The minimum time between two checks. It lets a 10 Hz robot's ticks come a little early."""


class RewardModelDetector:
    """A `SuccessDetector`.

    Args:
        probability: Gives the probability that the task is done in an observation.
        threshold: The probability must stay above this for `hold_s` seconds.
        live: Whether to run the model in a thread, skipping observations so that no tick waits.
    """

    def __init__(
        self,
        probability: Callable[[Observation], float],
        threshold: float,
        hold_s: float,
        live: bool,
    ) -> None:
        self._probability, self._threshold, self._hold_s = probability, threshold, hold_s
        self._thread = ThreadPoolExecutor(1, "critic") if live else None
        self._looking: Future[None] | None = None
        self._looked_at, self._done_since = -math.inf, math.inf
        self.done = False

    def see(self, observation: Observation) -> None:
        if self._looking is not None:
            if not self._looking.done():
                return
            self._looking.result()  # Raises any error of the reward model.
        if observation.time - self._looked_at < _EVERY_S:
            return
        self._looked_at = observation.time
        if self._thread is None:
            self._look(observation)
        else:
            self._looking = self._thread.submit(self._look, observation)

    def close(self) -> None:
        if self._thread is not None:
            self._thread.shutdown()

    def _look(self, observation: Observation) -> None:
        now = observation.time
        if self._probability(observation) > self._threshold:
            self._done_since = min(self._done_since, now)
        else:
            self._done_since = math.inf
        self.done = self.done or now - self._done_since + EPSILON_S >= self._hold_s
