"""Finds the rate at which recordings really ran, where they state another."""

import numpy as np

from robot_cl.store.formats.recording import Recording
from robot_cl.store.formats.timing import RATE_TOLERANCE, measured_rate, nominal_rate

_MIN_STEPS = 10
_JITTER = 0.01
"""The intervals of a real clock vary by more than this fraction. Computed ones do not."""


class TrueRates:
    """Gives recordings of about one pace the same rate, so that they can be used together."""

    def __init__(self) -> None:
        self._found: list[float] = []
        self._kept: set[float] = set()
        """The stated rates that have proved true, which one slow recording must not displace."""

    def correct(self, recording: Recording) -> None:
        stated, times = recording.rate_hz, recording.step_times
        if not (stated and recording.steps) or times is None or not np.isfinite(times).all():
            return
        intervals = np.diff(times)
        if (intervals < 0).any() or (measured := measured_rate(times)) is None:
            return
        # Beyond this factor, the timestamps are in another unit, or count the steps.
        factor = 10 if intervals.std() > _JITTER * intervals.mean() else 2
        if not 1 / factor < measured / stated < factor:
            return
        if stated in self._kept and abs(measured / stated - 1) <= RATE_TOLERANCE:
            return
        rate_hz = min([stated, *self._found], key=lambda rate: abs(measured / rate - 1))
        if abs(measured / rate_hz - 1) > RATE_TOLERANCE and len(times) >= _MIN_STEPS:
            self._found.append(rate_hz := nominal_rate(times) or stated)
        if rate_hz == stated:
            self._kept.add(stated)
        else:
            recording.rate_hz = rate_hz
            recording.warnings.append(
                f"Clock mismatch: it states {stated:g} Hz, but its timestamps show {rate_hz:g} Hz, "
                "which is taken."
            )
