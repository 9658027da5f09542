"""Draws where a task's objects start."""

import itertools
import math

import numpy as np

from robot_cl.core import InputError
from robot_cl_sim.task import SceneObject, SimTask

_TRIES = 5000


def draw_layout(task: SimTask, seed: int) -> list[list[float]]:
    """Returns (x, y, yaw) for each object. It depends on the scene and `seed`, not on the goal."""
    rng, objects = np.random.default_rng([seed, 0]), task.objects
    ranges = np.array([(thing.x, thing.y, thing.yaw) for thing in objects]).reshape(-1, 3, 2)
    low, width = ranges[..., 0], ranges[..., 1] - ranges[..., 0]
    pairs = [
        (i, j, _min_distance(objects[i], objects[j], task.spacing))
        for i, j in itertools.combinations(range(len(objects)), 2)
    ]
    for _ in range(_TRIES):
        layout: list[list[float]] = (low + width * rng.random(low.shape)).tolist()
        for i, j, needed in pairs:
            if math.dist(layout[i][:2], layout[j][:2]) < needed:
                break
        else:
            return layout
    raise InputError(
        f"{task.name} has no start in which {objects[i].name} and {objects[j].name} are "
        f"{needed:.3f} m apart. Widen their x and y ranges, or lower `spacing`."
    )


def _min_distance(first: SceneObject, second: SceneObject, spacing: float) -> float:
    """Returns the distance at which two objects cannot overlap at any yaw."""
    apart = sum(thing.size / (2 if thing.round else math.sqrt(2)) for thing in (first, second))
    return max(apart, spacing) if first.movable and second.movable else apart
