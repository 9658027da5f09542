"""LeRobot's two ends of `round_trip.py`. Run as: trip_lerobot serve|ask HOST

Its server and its client's way of sending are its own. To its advantage, it neither logs nor
paces itself, and its preparing of images is left out with the model, as ours is.
"""

import concurrent.futures
import json
import logging
import pickle
import sys
import time
import types

import grpc
import numpy as np
import torch
from lerobot.async_inference.configs import PolicyServerConfig
from lerobot.async_inference.helpers import TimedObservation
from lerobot.async_inference.policy_server import PolicyServer
from lerobot.async_inference.robot_client import RobotClient
from lerobot.transport import services_pb2, services_pb2_grpc
from lerobot.transport.utils import grpc_channel_options


class _Idle(PolicyServer):
    def _predict_action_chunk(self, seen: TimedObservation) -> list:
        actions = list(torch.zeros(50, 6))
        return self._time_action_chunk(seen.get_timestamp(), actions, seen.get_timestep())


def serve(host: str) -> None:
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(max_workers=4))
    servicer = _Idle(PolicyServerConfig(host=host, port=8000, inference_latency=0))
    services_pb2_grpc.add_AsyncInferenceServicer_to_server(servicer, server)
    server.add_insecure_port(f"{host}:8000")
    server.start()
    print("Ready", flush=True)
    server.wait_for_termination()


def ask(host: str) -> None:
    channel = grpc.insecure_channel(f"{host}:8000", grpc_channel_options())
    stub = services_pb2_grpc.AsyncInferenceStub(channel)
    stub.Ready(services_pb2.Empty())
    client = types.SimpleNamespace(running=True, stub=stub, logger=logging.getLogger())
    times = []
    for step, (a, b) in enumerate(np.load("frames.npy")):
        answer = stub.GetActions.future(services_pb2.Empty())  # Its client always has one waiting.
        time.sleep(0.02)
        now = time.monotonic()
        raw = {f"joint{k}.pos": 0.0 for k in range(6)} | {
            "a": a,
            "b": b,
            "task": "pick up the cube",
        }
        seen = TimedObservation(timestamp=now, timestep=step, observation=raw, must_go=True)
        assert RobotClient.send_observation(client, seen)
        assert len(pickle.loads(answer.result().data)) == 50
        times.append(time.monotonic() - now)
    print(json.dumps(times))


if __name__ == "__main__":
    logging.disable()
    (serve if sys.argv[1] == "serve" else ask)(sys.argv[2])
