"""Our two ends of `round_trip.py`. Run as: trip_ours serve|ask HOST"""

import asyncio
import json
import os
import sys
import time
from collections.abc import Sequence

import numpy as np

from robot_cl.core import (
    ActionSpec,
    Camera,
    Chunk,
    Dimension,
    Observation,
    Request,
    Spec,
    WallClock,
)
from robot_cl.inference.server import listening
from robot_cl.inference.service import ServerConfig
from robot_cl.inference.settings import BackendsConfig, BackendSettings, read_token
from robot_cl.inference.source import LiveSource

_JOINTS = tuple(Dimension(f"joint{k}", "rad") for k in range(6))
_SPEC = Spec(_JOINTS, (Camera("a", 480, 640), Camera("b", 480, 640)), ActionSpec(_JOINTS), 30)


class _Idle:
    spec = _SPEC

    def infer(self, requests: Sequence[Request]) -> list[Chunk]:
        for request in requests:  # Images are decoded only when they are read.
            assert all(
                image.shape == (480, 640, 3) for image in request.observation.images.values()
            )
        return [Chunk(np.zeros((50, 6)), each.observation.time, 1 / 30) for each in requests]


async def serve(host: str) -> None:
    settings = BackendsConfig([BackendSettings("idle")])
    async with listening(
        ServerConfig(settings, lambda entry: _Idle(), token=read_token(None)), host, 8000
    ):
        print("Ready", flush=True)
        await asyncio.Event().wait()


def ask(host: str) -> None:
    """Through the scheduler and its thread, as a robot does."""
    url = os.environ["ROBOT_CL_TOKEN_URLS"] = f"ws://{host}:8000"
    settings = BackendsConfig([BackendSettings("server", url, insecure=True)])
    source = LiveSource(settings, None, _SPEC, WallClock())
    times = []
    for a, b in np.load("frames.npy"):
        now = time.monotonic()
        seen = Observation(now, np.zeros(6), {"a": a, "b": b}, {})
        source.submit(Request(seen, "pick up the cube", "robot", "episode", now + 1))
        while source.poll("robot") is None:
            time.sleep(0.0001)
        times.append(time.monotonic() - now)
        time.sleep(0.02)
    print(json.dumps(times))
    source.close()


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[2])) if sys.argv[1] == "serve" else ask(sys.argv[2])
