"""Ends an episode when a critic has seen its task done for long enough."""

import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from robot_cl.control.buffer import EPSILON_S
from robot_cl.core import Observation

_EVERY_S = 0.095
"""It looks at every tick of a 10 Hz robot, even one that comes a little early, but no oftener."""


class RewardModelDetector:
    """A `SuccessDetector`.

    Args:
        chance: Gives the probability that the task is done in an observation.
        sure: It must stay above this, for `hold_s`.
        live: Whether to look from a thread, and skip what comes meanwhile, so that no tick waits.
    """

    def __init__(
        self, chance: Callable[[Observation], float], sure: float, hold_s: float, live: bool
    ) -> None:
        self._chance, self._sure, self._hold_s = chance, sure, hold_s
        self._thread = ThreadPoolExecutor(1, "critic") if live else None
        self._looking: Future[None] | None = None
        self._looked_at, self._done_since = -math.inf, math.inf
        self.done = False

    def see(self, observation: Observation) -> None:
        if self._looking is not None:
            if not self._looking.done():
                return
            self._looking.result()  # Raises what the critic did.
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
        self._done_since = (
            min(self._done_since, now) if self._chance(observation) > self._sure else math.inf
        )
        self.done = self.done or now - self._done_since + EPSILON_S >= self._hold_s
