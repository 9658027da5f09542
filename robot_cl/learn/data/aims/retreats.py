"""The last part of each demonstrated approach, in reverse. It is the way back after a miss."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import Floats
from robot_cl.store.episode import Rows

_RETRACED = 0.5
"""The fraction of a typical approach's time that a retreat undoes. More would leave fewer tries."""
_SPEED_UP = 2


@dataclass(frozen=True)
class Approach:
    """The commands while the jaws are open before a grasp, and the samples taken from them."""

    commands: Floats
    """(steps, A), without the pauses."""
    stride: float
    """The number of these steps per step of the policy."""
    rows: Rows
    steps: Rows
    """Each sample's index into `commands`."""


class Retreats:
    """For each sample near a grasp, demonstrated commands that back off and then open the jaws.

    Args:
        gripper: The gripper's column in an action.
    """

    def __init__(self, samples: int, actions: int, gripper: int) -> None:
        self._gripper = gripper
        self._waypoints: Floats = np.full((1, actions), np.nan, np.float32)
        self._spans: NDArray[np.int32] = np.zeros((samples, 2), np.int32)
        """Each sample's first and last waypoint. Waypoint 0 is NaN, and stands for no retreat."""

    def add(self, approaches: Sequence[Approach], closed: float) -> None:
        """Adds one task's retreats. `closed` is the gripper's command while backing off."""
        duration = _RETRACED * np.median([len(each.commands) / each.stride for each in approaches])
        paths, count = [self._waypoints], len(self._waypoints)
        for approach in approaches:
            last = len(approach.commands) - 1
            if (first := last - int(duration * approach.stride)) < 0:
                continue  # Such as a second try, which began too near.
            places = np.linspace(last, first, int(np.ceil(duration / _SPEED_UP)) + 1).round()
            path = approach.commands[places.astype(np.intp)]
            path[:-1, self._gripper] = closed  # Only the last waypoint opens the jaws.
            near = approach.steps > first
            passed = (places >= approach.steps[near, None]).sum(axis=1)
            self._spans[approach.rows[near], 0] = count + passed
            count += len(path)
            self._spans[approach.rows[near], 1] = count - 1
            paths.append(path)
        self._waypoints = np.concatenate(paths, dtype=np.float32)

    def chunks(self, rows: Rows, horizon: int) -> Floats:
        """Returns (B, horizon, A) actions, which are NaN for a sample that has no retreat."""
        first, last = self._spans[rows].T[..., None]
        return np.asarray(self._waypoints[np.minimum(first + np.arange(horizon), last)])
