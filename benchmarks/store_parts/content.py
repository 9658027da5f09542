"""What both sides record: the simulated arm at work, with a real sensor's noise."""

import itertools
from pathlib import Path

import numpy as np

from robot_cl import config
from robot_cl.control import ControlLoop
from robot_cl.core import JOINTS, Actor, Observation, SimClock, Spec, Step
from robot_cl.store import EpisodeStore, EpisodeWriter, Labels, Origin
from robot_cl_sim import TaskCatalog

RATE_HZ, HEIGHT, WIDTH = 30, 480, 640
IMAGE_SIZE, HORIZON, BATCH = 224, 16, 32
INSTRUCTION = "move the cube"
NOISE_LEVELS = 3.0
"""The standard deviation, of 255."""


def film(count: int, seed: int) -> tuple[Spec, list[Step]]:
    """Returns steps of the scripted teacher. One camera is fixed, and one rides on the wrist."""
    settings = [f"robot.height={HEIGHT}", f"robot.width={WIDTH}", f"robot.rate_hz={RATE_HZ}"]
    parts = config.compose(settings, robot="sim_randomized", teacher="scripted")
    clock, rng, steps = SimClock(), np.random.default_rng(seed), []
    robot, teacher = parts["robot"](clock=clock), parts["teacher"]()
    task = TaskCatalog().load("red_to_yellow")
    for start in itertools.count(1000 * seed):
        robot.reset(task, start)
        teacher.reset(robot, task, start)
        loop = ControlLoop(robot, clock, task.instruction, teacher=teacher)
        while not robot.succeeded():
            step = loop.act(loop.sense())
            loop.wait()
            for image in step.observation.images.values():
                noise = NOISE_LEVELS * rng.standard_normal(image.shape, np.float32)
                image[:] = np.rint(image + noise).clip(0, 255)
            steps.append(step)
            if len(steps) == count:
                return robot.spec, steps
    raise AssertionError


def at(step: Step, number: int) -> Step:
    """Returns a step as an episode's `number`th."""
    seen, time = step.observation, number / RATE_HZ
    times = dict.fromkeys((JOINTS, *seen.images), time)
    observation = Observation(time, seen.joints, seen.images, times)
    return Step(observation, Actor.TEACHER, None, step.executed, step.target)


def begin(workspace: Path, spec: Spec) -> EpisodeWriter:
    labels, origin = Labels("task", INSTRUCTION), Origin("demonstration", "task")
    return EpisodeStore(workspace).writer(spec, labels, origin)
