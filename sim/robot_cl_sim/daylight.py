"""Light that differs from one episode to the next, and drifts within each."""

import math
from dataclasses import dataclass

import numpy as np

from robot_cl.core import Floats

_WARM = np.array([0.2, 0.0, -0.3])
"""The relative change in red, green and blue under a bulb. An overcast sky has the opposite."""
_DRIFT_PERIOD_S = (8.0, 30.0)
# For each: the range of an episode's mean, and how far it drifts to either side.
_LOW, _HIGH, _DRIFT = np.array(
    [
        (0.6, 1.5, 0.25),  # The lamp's strength, relative to the room's.
        (0.6, 1.15, 0.08),  # The ambient light's strength, likewise.
        (-0.7, 1.0, 0.2),  # Warmth.
        (-math.pi, math.pi, 0.15),  # The lamp's bearing, in radians.
        (0.7, 1.3, 0.05),  # Its elevation.
    ]
).T


@dataclass(frozen=True)
class Lighting:
    """One moment's light. The colours are factors on the room's own."""

    lamp: Floats
    ambient: Floats
    direction: Floats
    """The lamp's direction, as a unit vector in the world's frame."""


class Daylight:
    """One episode's light. It depends only on the seed and the time, which a snapshot holds."""

    def __init__(self, seed: int) -> None:
        rng = np.random.default_rng([seed, 6])
        self._means = rng.uniform(_LOW, _HIGH)
        self._periods_s = rng.uniform(*_DRIFT_PERIOD_S, len(_LOW))
        self._phases = rng.random(len(_LOW))

    def at(self, time_s: float) -> Lighting:
        swing = np.sin(math.tau * (time_s / self._periods_s + self._phases))
        lamp, ambient, warmth, bearing, elevation = self._means + _DRIFT * swing
        level = math.cos(elevation)
        towards = [level * math.cos(bearing), level * math.sin(bearing), math.sin(elevation)]
        # The ambient light is reflected by the walls, and has only half of the lamp's tint.
        return Lighting(
            lamp * (1 + warmth * _WARM), ambient * (1 + warmth * _WARM / 2), -np.array(towards)
        )
