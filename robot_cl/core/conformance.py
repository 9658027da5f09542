"""Checks that a robot, policy, chunk source or teacher keeps its protocol. Call them in tests.

Each raises `ConformanceError`, saying which promise was broken.
"""

import copy
from collections.abc import Sequence

import numpy as np

from robot_cl.core.clock import Clock
from robot_cl.core.protocols import ChunkSource, Policy, Restorable, Robot, Teacher
from robot_cl.core.spec import JOINTS, Dimension, Spec
from robot_cl.core.values import Chunk, Floats, Observation, Proposal, Request, Task

__all__ = [
    "ConformanceError",
    "check_chunk_source",
    "check_policy",
    "check_restorable",
    "check_robot",
    "check_teacher",
]


class ConformanceError(AssertionError):
    """A part broke its protocol."""


def check_robot(robot: Robot, clock: Clock, task: Task) -> None:
    """Resets the robot and commands it to stay where it is. A physical robot may move."""
    spec = robot.spec
    robot.reset(task, 0)
    first = robot.observe()
    kept = copy.deepcopy(first)
    _check_observation(first, spec, clock)
    robot.act(_stay(spec, first))
    for _ in range(2):
        clock.sleep_until(clock.now() + max(2 / spec.rate_hz, 0.2))
        later = robot.observe()
        _check_observation(later, spec, clock)
        fresh = all(
            later.capture_times[name] > kept.capture_times[name]
            for name in (JOINTS, *spec.camera_names)
        )
        _require(fresh, "capture times must advance as new readings arrive")
        robot.hold()
    _require(_same(first, kept), "an observation's arrays must not be written to afterwards")
    shared = np.shares_memory(first.joints, later.joints) and first.joints.flags.writeable
    _require(not shared, "each observation needs its own joint array")
    _require(robot.spec == spec, "the spec must not change")


def check_restorable(robot: Robot, clock: Clock, task: Task) -> None:
    """Needs a `SimClock`. Checks that a restored simulator repeats itself bit for bit."""
    if not isinstance(robot, Restorable):
        raise ConformanceError("a simulator needs snapshot() and restore()")
    robot.reset(task, 0)
    start = _stay(robot.spec, robot.observe())
    actions = start + np.random.default_rng(0).normal(0, 0.05, (10, len(start)))

    def play(commands: Floats) -> Observation:
        for action in commands:
            robot.act(action)
            clock.sleep_until(clock.now() + 1 / robot.spec.rate_hz)
        return robot.observe()

    middle, snapshot = play(actions[:5]), robot.snapshot()
    end = play(actions[5:])
    _require(snapshot.dtype == np.float64 and snapshot.ndim == 1, "a snapshot is a float64 vector")
    _require(robot.snapshot().shape == snapshot.shape, "an episode's snapshots must be one length")
    robot.reset(task, 1)
    robot.restore(snapshot)
    _require(_same(robot.observe(), middle), "restore() must bring the same observation back")
    _require(_same(play(actions[5:]), end), "after restore(), equal actions must give equal bits")


def check_policy(policy: Policy) -> None:
    for count in (1, 3):
        requests = [_request(policy.spec, f"robot{i}", 10.0 + i) for i in range(count)]
        kept = copy.deepcopy(requests)
        chunks = policy.infer(requests)
        _require(len(chunks) == count, "infer() must return one chunk for each request")
        for request, before, chunk in zip(requests, kept, chunks, strict=True):
            _check_chunk(chunk, policy.spec, request)
            _require(
                _same(request.observation, before.observation), "infer() must not alter requests"
            )


def check_chunk_source(source: ChunkSource, spec: Spec, clock: Clock, timeout_s: float = 5) -> None:
    """`spec` is that of the policy behind the source."""

    def ask(robot_id: str) -> Request:
        request = _request(spec, robot_id, clock.now())
        source.submit(request)
        _require(clock.now() - request.observation.time < 0.05, "submit() must not wait")
        clock.sleep_until(clock.now() + 0.001)
        return request

    def answer(robot_id: str) -> Chunk:
        deadline = clock.now() + timeout_s
        while (chunk := source.poll(robot_id)) is None:
            _require(clock.now() < deadline, f"no chunk came within {timeout_s} s")
            clock.sleep_until(clock.now() + 0.005)
        return chunk

    _require(source.poll("a") is None, "poll() must return None before any request")
    for request in reversed([ask("a"), ask("b")]):
        _check_chunk(answer(request.robot_id), spec, request)
        _require(source.poll(request.robot_id) is None, "a chunk must be delivered only once")
    ask("a")
    source.cancel("a")
    later = ask("b")
    _check_chunk(answer("b"), spec, later)
    _require(source.poll("a") is None, "a cancelled request must not be answered")


def check_teacher(teacher: Teacher, robot: Robot, task: Task) -> None:
    """Resets the robot and asks the teacher. Nothing that the teacher says is executed."""
    robot.reset(task, 0)
    teacher.reset(robot, task, 0)
    observation = robot.observe()
    kept = copy.deepcopy(observation)
    stay = _stay(robot.spec, observation)
    plan = Chunk(stay[None], observation.time, 1 / robot.spec.rate_hz)
    for proposal in (None, Proposal(stay, plan)):
        guidance = teacher.guide(observation, proposal)
        for action in () if guidance is None else (guidance.action, guidance.target):
            if action is not None:
                _check_values(action, (len(robot.spec.action_names),), "a teacher's action")
    _require(_same(observation, kept), "guide() must not alter the observation")


def _check_observation(observation: Observation, spec: Spec, clock: Clock) -> None:
    _check_values(observation.joints, (len(spec.joints),), "the joint readings")
    for camera in spec.cameras:
        image, shape = observation.images.get(camera.name), (camera.height, camera.width, 3)
        fits = image is not None and image.shape == shape and image.dtype == np.uint8
        _require(fits, f"camera {camera.name} must give a uint8 image of shape {shape}")
    for name, value in observation.signals.items():
        fits = np.shape(value) == spec.sensor_shapes.get(name)
        _require(fits, f"signal {name} must be in the spec, and have the shape given there")
    times, steering = observation.capture_times, (JOINTS, *spec.camera_names)
    _require(set(times) == {*steering, *observation.signals}, "every sensor needs a capture time")
    oldest = min(times[name] for name in steering)
    on_clock = clock.now() - 1 < oldest and observation.time <= clock.now()
    _require(on_clock, "times must be recent, and on the clock that the robot was given")
    _require(
        max(times.values()) <= observation.time, "no reading may be later than its observation"
    )


def _check_chunk(chunk: Chunk, spec: Spec, request: Request) -> None:
    _check_values(chunk.actions, (max(len(chunk.actions), 1), len(spec.action_names)), "a chunk")
    _require(
        chunk.start == request.observation.time, "a chunk must start at its observation's time"
    )
    _require(chunk.period > 0, "a chunk's period must be positive")


def _check_values(values: Floats, shape: tuple[int, ...], what: str) -> None:
    _require(np.shape(values) == shape, f"{what} must have shape {shape}, not {np.shape(values)}")
    _require(bool(np.isfinite(values).all()), f"{what} must be finite")


def _request(spec: Spec, robot_id: str, time: float) -> Request:
    rng = np.random.default_rng(0)
    images = {c.name: rng.integers(0, 256, (c.height, c.width, 3), np.uint8) for c in spec.cameras}
    times = dict.fromkeys((JOINTS, *images), time)
    observation = Observation(time, _middle(spec.joints), images, times)
    return Request(observation, "words never seen before", robot_id, "episode", time + 60)


def _middle(values: Sequence[Dimension]) -> Floats:
    return np.array([((value.low or 0) + (value.high or 0)) / 2 for value in values])


def _stay(spec: Spec, observation: Observation) -> Floats:
    """The action that asks for no motion, as far as the spec tells."""
    if spec.action is None:
        raise ConformanceError("a robot's spec must describe its actions")
    if spec.action.mode == "relative":
        return np.zeros(len(spec.action_names))
    measured = dict(zip(spec.joint_names, observation.joints, strict=True))
    middles = zip(spec.action_names, _middle(spec.action.dimensions), strict=True)
    return np.array([measured.get(name, middle) for name, middle in middles])


def _same(first: Observation, second: Observation) -> bool:
    return np.array_equal(first.joints, second.joints) and all(
        np.array_equal(image, second.images[name]) for name, image in first.images.items()
    )


def _require(condition: bool, promise: str) -> None:
    if not condition:
        raise ConformanceError(promise)
