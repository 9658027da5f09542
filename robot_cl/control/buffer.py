"""Holds the current plan and reads it at the robot's own rate."""

import dataclasses
import math

from robot_cl.core import Chunk, Floats

EPSILON_S = 1e-6
"""Moments closer than this are the same: sums of periods carry rounding error."""


class ChunkBuffer:
    """The newest chunk that a robot has received."""

    def __init__(self) -> None:
        self._chunk: Chunk | None = None

    def add(self, chunk: Chunk) -> None:
        """Takes `chunk`, unless it answers an older observation than the one held."""
        if self._chunk is None or chunk.start >= self._chunk.start:
            self._chunk = chunk

    def action_at(self, now: float) -> Floats | None:
        """Interpolates the plan linearly. Returns None outside it."""
        chunk = self._chunk
        if chunk is None or not chunk.start <= now + EPSILON_S < chunk.end:
            return None
        last = len(chunk.actions) - 1
        row = min(int((now + EPSILON_S - chunk.start) / chunk.period), last)
        past_row_s = now - chunk.start - row * chunk.period
        action: Floats = chunk.actions[row]
        if past_row_s > EPSILON_S and row < last:
            action = action + (chunk.actions[row + 1] - action) * (past_row_s / chunk.period)
        return action

    def pending(self, now: float) -> Chunk | None:
        """Returns the rows due at `now` or later."""
        chunk = self._chunk
        if chunk is None:
            return None
        row = max(0, math.ceil((now - EPSILON_S - chunk.start) / chunk.period))
        if row >= len(chunk.actions):
            return None
        start = chunk.start + row * chunk.period
        return dataclasses.replace(chunk, actions=chunk.actions[row:], start=start)

    def deadline(self, now: float) -> float:
        """Returns the moment at which the plan runs out."""
        return now if self._chunk is None else max(now, self._chunk.end)

    def wants_chunk(self, now: float) -> bool:
        chunk = self._chunk
        if chunk is None:
            return True
        length_s = chunk.end - chunk.start
        replan_s = length_s / 2 if chunk.replan_s is None else min(chunk.replan_s, length_s)
        return now + EPSILON_S >= chunk.start + replan_s
