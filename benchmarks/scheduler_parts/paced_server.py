"""`serve`, with an ONNX model that sleeps to take a larger one's time.

Run as: paced_server HOST PORT SECONDS BACKENDS_FILE
"""

import asyncio
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from robot_cl.core import Chunk, Request
from robot_cl.inference.server import listening
from robot_cl.inference.service import ServerConfig
from robot_cl.inference.settings import BackendSettings, read_settings, read_token
from robot_cl.rollout.local_backend import Loader


class _Paced:
    def __init__(self, entry: BackendSettings) -> None:
        self._policy = Loader(Path())(entry)
        self.spec = self._policy.spec

    def infer(self, requests: Sequence[Request]) -> list[Chunk]:
        due = time.monotonic() + float(sys.argv[3])
        chunks = self._policy.infer(requests)
        time.sleep(max(due - time.monotonic(), 0))
        return chunks


async def main() -> None:
    hosting = ServerConfig(read_settings(sys.argv[4]), _Paced, token=read_token(None))
    async with listening(hosting, sys.argv[1], int(sys.argv[2])):
        print("Ready", flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
