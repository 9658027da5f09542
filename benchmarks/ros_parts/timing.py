"""The policy node at 50 Hz, recording two raw 640×480 cameras, beside a bare rclpy timer."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from emulators.control import EmulatedCameraDriver, EmulatedControl
from robot_cl import workflows
from robot_cl.workspace.workspace import Workspace
from robot_cl_hardware.ros.connection import connection
from ros_parts.common import PERIOD_S, TASK, node, written
from store_parts.content import film

SECONDS = 20
BARE_TIMER = f"""
import json, time, rclpy
rclpy.init()
node, times = rclpy.create_node("bare"), []
node.create_timer({PERIOD_S}, lambda: times.append(time.monotonic()))
executor = rclpy.get_global_executor()
executor.add_node(node)
while len(times) < {SECONDS / PERIOD_S}:
    executor.spin_once()
print(json.dumps(times))
"""


def jitter_p99_ms(times: np.ndarray) -> float:
    return float(1000 * np.percentile(np.abs(np.diff(times) - PERIOD_S), 99))


def run(folder: Path, seed: int) -> dict[str, float]:
    # Only its cost matters here, and that does not depend on how long it was trained.
    workspace, shape = folder / "timing", ["robot.height=48"]
    workflows.record(TASK.name, episodes=4, workspace=workspace, overrides=shape)
    workflows.learn(TASK.name, policy="small", steps=1, gate=False, workspace=workspace, workers=1)
    spec, steps = film(30, seed)
    limits = {j.name: {"low": j.low, "high": j.high} for j in spec.joints}
    cameras = {name: f"{name}/image_raw" for name in spec.camera_names}
    robot = written(folder, "timing", {"defaults": ["ros"], "joints": limits, "cameras": cameras})
    row = {}
    with connection() as ours:
        EmulatedControl(ours, spec.joint_names)
        drivers = {
            name: EmulatedCameraDriver(ours, topic, [s.observation.images[name] for s in steps])
            for name, topic in cameras.items()
        }
        bare = subprocess.check_output([sys.executable, "-c", BARE_TIMER])
        row["bare_timer_jitter_p99_ms"] = jitter_p99_ms(np.array(json.loads(bare)))
        settings = {"version": "v1", "episodes": 1, "time_limit_s": SECONDS}
        with node(folder, "policy", robot=robot, workspace=workspace, **settings) as policy:
            if policy.process.wait():
                raise RuntimeError(policy.log)
    episode = Workspace(workspace).episodes[-1]
    times = episode.read("steps/time")
    row["tick_jitter_p99_ms"] = jitter_p99_ms(times)
    row["ticks_held"] = int((episode.read("steps/hold") != 0).sum())

    def within(moments: object) -> int:
        """Frames are counted by their capture, short of the ends, where some are in flight."""
        return int(np.sum((moments > times[0] + 0.1) & (moments < times[-1] - 0.1)))

    row["frames_published"] = sum(within(np.array(d.stamps)) for d in drivers.values())
    row["frames_stored"] = sum(within(episode.times(name)) for name in cameras)
    return row
