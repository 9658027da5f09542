"""A scripted policy that asks for more than any robot may do."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from robot_cl.core import Chunk, Request, Spec


class RecklessPolicy:
    """Jumps between far beyond both limits of every joint, each `swing_s`."""

    def __init__(self, spec: Spec, swing_s: float = 1.0) -> None:
        self.spec, self._swing_s = spec, swing_s

    def infer(self, requests: Sequence[Request]) -> list[Chunk]:
        period, chunks = 1 / self.spec.rate_hz, []
        for request in requests:
            times = request.observation.time + period * np.arange(round(self.spec.rate_hz))
            targets = 1000 * np.sign(np.sin(np.pi * times / self._swing_s))
            actions = np.tile(targets[:, None], len(self.spec.action_names))
            chunks.append(Chunk(actions, times[0], period))
        return chunks
