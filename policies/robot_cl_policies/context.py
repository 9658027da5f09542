"""What a policy needs of a request besides its observation. Torch and ONNX get the same arrays."""

import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import Request, Spec
from robot_cl_policies.overlap import Overlap, overlap, padded

_HALF_WEIGHT_S = 0.1
"""After the rows that will run anyway, the old plan's weight halves in this many seconds."""


@dataclass(frozen=True)
class Context:
    spec: Spec
    horizon: int
    history: int
    samples: bool

    def of(self, requests: Sequence[Request]) -> dict[str, NDArray[Any]]:
        """Returns float32 arrays by name.

        With a history: `earlier_joints` (B, J), from its start. For sampling: `noise` and the old
        `plan`, both (B, horizon, A), and `plan_weights` (B, horizon).
        """
        period, arrays = 1 / self.spec.rate_hz, dict[str, Any]()
        if self.history > 1:
            ago_s = (self.history - 1) * period
            arrays["earlier_joints"] = [request.seen(ago_s).joints for request in requests]
        if self.samples:
            overlaps = [overlap(request, period, self.horizon) for request in requests]
            arrays["noise"] = [self._noise(request) for request in requests]
            arrays["plan"] = padded(overlaps, self.horizon, len(self.spec.action_names))
            arrays["plan_weights"] = [self._weights(each) for each in overlaps]
        return {name: np.asarray(array, np.float32) for name, array in arrays.items()}

    def _noise(self, request: Request) -> NDArray[Any]:
        """The same moment gets the same noise in any batch, so that rollouts can be repeated."""
        seen = request.observation
        seed = zlib.crc32(seen.joints.astype(np.float32).tobytes() + struct.pack("<d", seen.time))
        shape = self.horizon, len(self.spec.action_names)
        return np.random.default_rng(seed).standard_normal(shape)

    def _weights(self, old: Overlap | None) -> NDArray[Any]:
        weights = np.zeros(self.horizon)
        if old is not None:
            free_s = (np.arange(len(old.actions)) + 1 - old.delay).clip(0) / self.spec.rate_hz
            weights[: len(free_s)] = 0.5 ** (free_s / _HALF_WEIGHT_S)
        return weights
