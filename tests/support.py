"""Small parts that keep the protocols. The emulated ones also serve as a user's plug-ins."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from robot_cl.core import (
    JOINTS,
    ActionSpec,
    Actor,
    Camera,
    Chunk,
    Dimension,
    Guidance,
    Observation,
    Spec,
    Step,
)
from robot_cl.store import EpisodeStore, Labels, Origin

TESTS = Path(__file__).parent
COMMAND = [sys.executable, "-m", "robot_cl"]
# play-launch writes into the cgroup mount when it is root.
MASKED = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /sys/fs/cgroup && exec "$@"', "sh"]
ROOT = TESTS.parent
UV = shutil.which("uv", path=f"{os.environ['PATH']}{os.pathsep}{ROOT / '.tools/bin'}")
PLAY_LAUNCH = ROOT / ".tools/play_launch/run"
PLAY = [
    *MASKED * (os.geteuid() == 0),
    PLAY_LAUNCH,
    "launch",
    "--disable-all",
    "--enforce-rules",
    "off",
]


def make_spec(joints=("a", "b"), cameras=("eye",), unit="rad", rate_hz=10.0, mode="absolute"):
    values = tuple(Dimension(name, unit, -1.0, 1.0, 2.0) for name in joints)
    views = tuple(Camera(name, 12, 16) for name in cameras)
    return Spec(values, views, ActionSpec(values, mode=mode), rate_hz)


class EmulatedRobot:
    """Is wherever it was last told to be. It is no simulator, so the verbs run it in real time."""

    def __init__(self, clock, rate_hz=10.0, spec=None):
        self.spec = spec or make_spec(rate_hz=rate_hz)
        self.clock = clock
        self.joints = np.zeros(len(self.spec.joints))
        self.commands = []
        self.holds = 0
        self.resets = 0

    def reset(self, task, seed):
        self.resets += 1
        self.joints = np.random.default_rng(seed).uniform(-0.2, 0.2, len(self.joints))

    def observe(self):
        now = self.clock.now()
        images = {c.name: np.full((c.height, c.width, 3), 99, np.uint8) for c in self.spec.cameras}
        return Observation(now, self.joints.copy(), images, dict.fromkeys((JOINTS, *images), now))

    def act(self, action):
        self.commands.append(action.copy())
        relative = self.spec.action.mode == "relative"
        self.joints = action + (self.joints if relative else 0)

    def hold(self):
        self.holds += 1


class EmulatedTeacher:
    """Steers left or right, as the instruction says."""

    def reset(self, robot, task, seed):
        self.goal = -0.8 if "left" in task.instruction else 0.8

    def guide(self, observation, proposal):
        action = observation.joints + 0.02 * (self.goal - observation.joints)
        return Guidance(action, action)


class IdleTeacher(EmulatedTeacher):
    def guide(self, observation, proposal):
        return None


class FunctionPolicy:
    """Answers every request with `plan(request)`."""

    def __init__(self, plan, spec=None, period=0.1, replan_s=None):
        self.spec = spec or make_spec()
        self.plan, self.period, self.replan_s = plan, period, replan_s
        self.batches = []

    def infer(self, requests):
        self.batches.append(list(requests))
        return [
            Chunk(np.array(self.plan(r), float), r.observation.time, self.period, "", self.replan_s)
            for r in requests
        ]


def make_step(spec, index, taught=True):
    """A step whose every value tells its index and its column."""
    joints = index + np.arange(len(spec.joints)) / 10
    images = {c.name: np.full((c.height, c.width, 3), index % 256, np.uint8) for c in spec.cameras}
    time = index / spec.rate_hz
    seen = Observation(time, joints, images, dict.fromkeys((JOINTS, *images), time))
    return Step(seen, Actor.TEACHER, None, joints + 0.5, joints + 1 if taught else None)


def make_steps(spec, count, first=0):
    return [make_step(spec, first + index) for index in range(count)]


def numbered_image(number, height=144, width=192):
    """An image whose eight stripes spell a number in binary, which survives any codec."""
    bits = (number >> np.arange(8) & 1).repeat(-(-width // 8))[:width]
    return np.tile(np.where(bits[:, None], [200, 160, 40], [30, 40, 90]), (height, 1, 1)).astype(
        "u1"
    )


def numbers_in(images):
    images = np.asarray(images)
    stripe = -(-images.shape[-2] // 8)
    bits = images[..., images.shape[-3] // 2, stripe // 2 :: stripe, 0] > 115
    return (bits @ (1 << np.arange(bits.shape[-1]))).tolist()


def video_spec(cameras=("eye",), height=144, width=192, rate_hz=30.0):
    """Has cameras large enough to be stored as video."""
    views = tuple(Camera(name, height, width) for name in cameras)
    return replace(make_spec(rate_hz=rate_hz), cameras=views)


def video_steps(spec, count, first=0):
    steps = make_steps(spec, count, first)
    for number, step in enumerate(steps, first):
        for camera in spec.cameras:
            step.observation.images[camera.name][:] = numbered_image(
                number, camera.height, camera.width
            )
    return steps


def stored(workspace):
    return EpisodeStore(workspace).episodes()


def flip_bit(path, offset=0):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


def store_episode(workspace, spec, steps, task="task", number=0):
    store = EpisodeStore(workspace)
    writer = store.writer(
        spec, Labels(task, f"do {task}"), Origin("demonstration", task, number), patient=True
    )
    for step in steps:
        writer.append(step)
    writer.finish(True)
    writer.wait()
    return store.get(writer.id)


def until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return found


def cli(*words, env=None, cwd=None):
    """Runs the real command."""
    env = os.environ | {"PYTHONPATH": str(TESTS)} | (env or {})
    command = [*COMMAND, *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, env=env, cwd=cwd, timeout=900)


def cli_json(*words, status=0, **kwargs):
    done = cli(*words, "--json", **kwargs)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return json.loads(done.stdout)


def contents(folder):
    """Everything but what is only there for speed."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {p: p.read_bytes() for p in files if p.name != "index.log" and p.parent.name != "cache"}
