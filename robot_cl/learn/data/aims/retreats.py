"""The last part of each demonstrated approach, in reverse. It is the way back after a miss."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import Floats
from robot_cl.store.episode import Rows

_SHARE = 0.35
"""The length of a retreat, as a fraction of a typical approach. Longer ones leave fewer tries."""
_BRISK = 0.9
"""A retreat is as fast as this quantile of the approach's steps."""


@dataclass(frozen=True)
class Approach:
    """The commands while the jaws are open before a grasp, and the samples taken from them."""

    commands: Floats
    """(steps, A)."""
    stride: float
    """The number of these steps per step of the policy."""
    rows: Rows
    steps: Rows
    """Each sample's index into `commands`."""


class Retreats:
    """For each sample near a grasp, a path of actions that backs off and then opens the jaws.

    Args:
        gripper: The gripper's column in an action.
    """

    def __init__(self, samples: int, actions: int, gripper: int) -> None:
        self._gripper = gripper
        self._waypoints: Floats = np.full((1, actions), np.nan, np.float32)
        self._spans: NDArray[np.int32] = np.zeros((samples, 2), np.int32)
        """Each sample's first and last waypoint."""

    def add(self, approaches: list[Approach], closed: float) -> None:
        """Adds one task's retreats. `closed` is the gripper's command while backing off."""
        arm = np.delete(np.concatenate([each.commands for each in approaches]), self._gripper, 1)
        # Actions may differ in their units, so distances are in standard deviations.
        scales = np.insert(1 / arm.std(axis=0).clip(min=1e-6), self._gripper, 0)
        moves = [np.linalg.norm(np.diff(a.commands * scales, axis=0), axis=1) for a in approaches]
        length = _SHARE * np.median([each.sum() for each in moves])
        paths, count = [self._waypoints], len(self._waypoints)
        for approach, move in zip(approaches, moves, strict=True):
            if not move.sum() > length:  # Such as a second try, which began too near.
                continue
            to_go = np.append(0, move[::-1].cumsum())
            pace = np.quantile(move[move > 0], _BRISK) * approach.stride
            places = np.linspace(0, length, int(length / pace) + 2)
            path = np.stack([np.interp(places, to_go, c) for c in approach.commands[::-1].T], 1)
            path[:-1, self._gripper] = closed
            own = to_go[::-1][approach.steps]
            near = own < length
            self._spans[approach.rows[near], 0] = count + places.searchsorted(own[near], "right")
            count += len(path)
            self._spans[approach.rows[near], 1] = count - 1
            paths.append(path)
        self._waypoints = np.concatenate(paths, dtype=np.float32)

    def chunks(self, rows: Rows, horizon: int) -> Floats:
        """Returns (B, horizon, A) actions, which are NaN for a sample that has no retreat."""
        first, last = self._spans[rows].T[..., None]
        return np.asarray(self._waypoints[np.minimum(first + np.arange(horizon), last)])
