"""One camera's video of an episode, reduced to what tracking needs."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import Floats, Image
from robot_cl.core.opencv import opencv

SIDE = 96
"""Tracking works on frames of this many pixels square."""
Mask = NDArray[np.bool_]

_LOGS = np.log(np.arange(256, dtype=np.float32) + 8)
_CHANGE = 0.03
"""A pixel has changed if its brightness has, by this fraction."""
_MOVED = 1 / 3
"""The camera has moved if this fraction of the pixels has changed."""
_MIN_MOVES = 5


@dataclass(frozen=True)
class Clip:
    frames: Image
    """(steps, SIDE, SIDE, 3)."""
    grip: Floats
    """(steps,): the gripper's command."""
    gaps: tuple[int, ...] = ()
    """The steps that come after a gap in time."""

    def grey(self, step: int) -> Image:
        return np.asarray(opencv().cvtColor(self.frames[step], opencv().COLOR_RGB2GRAY))

    def brightness(self, step: int) -> NDArray[np.float32]:
        """Returns the log brightness minus its mean, which light and exposure do not change."""
        logs = _LOGS[self.grey(step)]
        return np.asarray(logs - logs.mean())

    def moves(self, steps: range) -> Iterator[tuple[int, Mask]]:
        """Walks back through `steps`, and yields each step at which the camera has moved again.

        Each comes with a mask of the changed pixels. Pauses and high frame rates add no steps.
        """
        last = self.brightness(steps[-1])
        for step in steps[-2::-1]:
            now = self.brightness(step)
            if (changed := np.abs(now - last) > _CHANGE).mean() > _MOVED:
                last = now
                yield step, changed

    def runs(self, middle: float) -> list[range]:
        """Splits the steps into runs wherever the gripper's command crosses `middle`."""
        crossings = np.flatnonzero(np.diff(self.grip > middle)) + 1
        return [range(*ends) for ends in itertools.pairwise([0, *crossings, len(self.grip)])]

    def closed_runs(self, middle: float, closes_upward: bool) -> list[range]:
        """Returns the runs with a closed gripper, except one with which the episode begins."""
        return [s for s in self.runs(middle)[1:] if (self.grip[s[0]] > middle) == closes_upward]

    def carries(self, closed: Sequence[range]) -> list[range]:
        """Returns the closed runs in which the hand travels, except a final move home."""
        carries = [run for run in closed if self._travels(run)]
        goes_home = len(carries) > 1 and carries[-1].stop == len(self.grip)
        return carries[:-1] if goes_home else carries

    def _travels(self, steps: range) -> bool:
        return len(list(itertools.islice(self.moves(steps), _MIN_MOVES))) == _MIN_MOVES

    def pregrasp(self, closed: range, middle: float) -> int:
        """Returns the step before a closed run at which the hand is in place and most open."""
        moved, _ = next(self.moves(range(closed.start)), (-1, None))
        steps = np.arange(closed.start - 1, moved, -1)
        side = 1 if self.grip[closed.start] > middle else -1
        return int(steps[np.argmin(side * self.grip[steps])])
