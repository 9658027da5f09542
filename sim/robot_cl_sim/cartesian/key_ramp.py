"""Turns held keys into distances: a tap is a fine step, and holding gathers speed."""

import numpy as np

from robot_cl.core import Floats, Motion

# In the order of `Motion`: metres, radians, and shares of the jaws' travel.
_TAP = np.array([0.002, 0.002, 0.002, 0.02, 0.02, 0.03])
_RAMP_S = np.array([0.8, 0.8, 0.8, 0.6, 0.6, 0.3])
_JAWS_PER_S = 1.0


class KeyRamp:
    """Ramps up the speed while a key is held, independently of the control rate."""

    def __init__(self, speed: float, turn_speed: float) -> None:
        self._full = np.array([speed, speed, speed, turn_speed, turn_speed, _JAWS_PER_S])
        self.reset()

    def reset(self) -> None:
        self._signs: Floats = np.zeros(len(_TAP))
        self._held_s: Floats = np.zeros(len(_TAP))

    def advance(self, motion: Motion, elapsed_s: float) -> Floats:
        """Returns how far to go along each axis, `elapsed_s` after the last call."""
        shares = np.nan_to_num(np.array(motion, dtype=np.float64)).clip(-1, 1)
        fresh = np.sign(shares) != self._signs
        before, self._signs = self._held_s, np.sign(shares)
        self._held_s = np.where(fresh, 0.0, before + elapsed_s)
        speeds = self._full * np.minimum((before + self._held_s) / 2 / _RAMP_S, 1)
        distances: Floats = shares * np.where(fresh, _TAP, speeds * elapsed_s)
        return distances
