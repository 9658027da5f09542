"""Measures how far a new task's joints lie from the normalisation, which is never refitted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from robot_cl.core import Floats

_MAX_STDS = 4.0


@dataclass(frozen=True)
class Drift:
    joint: str
    shift: float
    """The shift of the joint's mean, in standard deviations."""
    outside: float
    """The fraction of frames more than four standard deviations from the mean."""
    constant: bool

    @property
    def warning(self) -> str | None:
        if self.constant:
            return f"{self.joint} never moves in these episodes. Check its sensor."
        if self.outside > 0.25:
            return (
                f"{self.joint} is far outside the range that the policy was normalised for in "
                f"{self.outside:.0%} of frames (its mean moved {self.shift:+.1f} standard "
                "deviations). If the task does not explain that, check the calibration."
            )
        return None


def measure_drift(
    names: Sequence[str], joints: Floats, normalization: Mapping[str, Sequence[float]]
) -> list[Drift]:
    """Compares (N, joints) readings with a policy's "mean" and "std"."""
    scaled = (joints - np.array(normalization["mean"])) / np.array(normalization["std"])
    return [
        Drift(name, float(z.mean()), float((np.abs(z) > _MAX_STDS).mean()), bool(np.ptp(z) == 0))
        for name, z in zip(names, scaled.T, strict=True)
    ]
