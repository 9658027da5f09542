"""The closed loop again, in real time: robots, a gateway, and a cloud in another namespace."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from unittest import mock

from emulators.cable import FAR, EmulatedCable
from harness import Journal, Row
from robot_cl import config, workflows
from robot_cl.core import WallClock
from robot_cl.evaluate.fleet import drive_fleet
from robot_cl.inference.settings import read_settings
from robot_cl.inference.source import LiveSource
from robot_cl.rollout.local_backend import Loader
from robot_cl.rollout.robots import rollout_config
from robot_cl.rollout.runner import eval_attempt
from robot_cl.workspace.workspace import Workspace
from scheduler_parts.common import (
    CLOUD_COST,
    CLOUD_S,
    EDGE_S,
    ROBOTS,
    TASK,
    counts,
    pooled,
    trained,
)

SECONDS = 40
SCRIPT = {
    0: (0.02, 0, True),
    8: (0.08, 0.02, True),
    16: (0.02, 1, True),
    21: (0.02, 0, True),
    28: (0.02, 0, False),
    31: (0.02, 0, True),
}
"""From each second on: the round trip, the loss, and whether the cloud's server is alive."""
_CONTENDERS = {"edge_only": ["edge"], "cloud_only": ["cloud"], "default": ["edge", "cloud"]}
_PORT = 8000


def run(seed: int, journal: Journal) -> Row:
    model = journal.folder / "model"
    if not model.exists():
        workflows.export("onnx", model, workspace=trained(seed))
    urls = f"ws://127.0.0.1:{_PORT},ws://{FAR}:{_PORT}"
    with mock.patch.dict(
        os.environ, ROBOT_CL_TOKEN=secrets.token_hex(16), ROBOT_CL_TOKEN_URLS=urls
    ):
        return {"contenders": {name: _play(name, model, seed) for name in _CONTENDERS}}


@contextlib.contextmanager
def _server(host: str, seconds: float, file: Path, settings: Row) -> Iterator[subprocess.Popen]:
    file.write_text(json.dumps(settings))
    script = Path(__file__).with_name("paced_server.py")
    command = [sys.executable, "-P", script, host, str(_PORT), str(seconds), file]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            if not process.stdout.readline():
                raise RuntimeError(f"The server of {file} did not start.")
            yield process
        finally:
            process.kill()


def _play(name: str, model: Path, seed: int) -> Row:
    print(f"Live for {SECONDS} s: {name}", file=sys.stderr)
    with contextlib.ExitStack() as stack:
        cable = stack.enter_context(contextlib.closing(EmulatedCable(seed)))
        cable.round_trip_s = SCRIPT[0][0]

        def start_cloud() -> subprocess.Popen:
            settings = {"backends": {"gpu": {"onnx": str(model)}}}
            with cable.far_side():
                return stack.enter_context(
                    _server(FAR, CLOUD_S, model.with_name("c.yaml"), settings)
                )

        def follow_script(cloud: subprocess.Popen, began: float) -> None:
            for second, (cable_s, loss, alive) in SCRIPT.items():
                clock.sleep_until(began + second)
                cable.round_trip_s, cable.loss = cable_s, loss
                if not alive:
                    cloud.kill()
                elif cloud.poll() is not None:
                    cloud = start_cloud()

        cloud = start_cloud()
        backends = {
            "edge": {"onnx": str(model), "batch": 1},
            "cloud": {
                "url": f"ws://{FAR}:{_PORT}",
                "place": "cloud",
                "cost": CLOUD_COST,
                "insecure": True,
            },
        }
        gateway = {"scheduler": name, "backends": {k: backends[k] for k in _CONTENDERS[name]}}
        stack.enter_context(_server("127.0.0.1", EDGE_S, model.with_name("g.yaml"), gateway))

        clock, rollout = WallClock(), rollout_config(config.compose(robot="sim")["robot"])
        task, settings = (
            Workspace(model.parent).task(TASK),
            read_settings(f"ws://127.0.0.1:{_PORT}"),
        )
        fleet = []
        for robot in [rollout.robot(clock) for _ in range(ROBOTS)]:
            source = LiveSource(settings, Loader(model), robot.spec, clock)
            fleet.append((robot, stack.enter_context(contextlib.closing(source))))
        attempts = [eval_attempt(task, seed, number) for number in range(500)]
        fleet[0][0].reset(task, 0)  # Builds the scene and its renderer, before the clock matters.
        fleet[0][0].observe()
        began = time.monotonic()
        (script := threading.Thread(target=follow_script, args=(cloud, began))).start()
        stack.callback(script.join)
        runs = drive_fleet(rollout, attempts, fleet, clock, lambda _: clock.now() > began + SECONDS)
        return counts([run.outcome for run in runs])


def figures(rows: Sequence[Row]) -> dict[str, float]:
    each: dict[str, float] = {}
    for name in _CONTENDERS:
        each |= pooled(f"live_{name}", [row["contenders"][name] for row in rows])

    def of(key: str) -> list[float]:
        return [each[f"live_{name}_{key}"] for name in _CONTENDERS]

    return {
        "live_success_minus_best_single": of("success")[2] - max(of("success")[:2]),
        "live_starved_vs_best_single": of("starved_an_episode")[2]
        / min(of("starved_an_episode")[:2]),
        "live_cost_vs_cloud_only": of("cost_an_episode")[2] / of("cost_an_episode")[1],
        **each,
    }
