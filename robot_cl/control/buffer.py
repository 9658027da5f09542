"""Holds the current plan and reads it at the robot's own rate."""

import dataclasses
import math

from robot_cl.core import Chunk, Floats, Proposal

EPSILON_S = 1e-6
"""Moments closer than this are the same: sums of periods carry rounding error."""


class ChunkBuffer:
    """The chunk that is running, and any that arrived ahead of its start."""

    def __init__(self) -> None:
        self._chunks: list[Chunk] = []

    def add(self, chunk: Chunk) -> None:
        """Takes `chunk`, unless it starts earlier than one that is already held."""
        if not self._chunks or chunk.start >= self._chunks[-1].start:
            self._chunks.append(chunk)

    def proposal(self, now: float) -> Proposal | None:
        """Interpolates the plan linearly. Returns None outside it."""
        chunk = self._running(now)
        if chunk is None or not chunk.start <= now + EPSILON_S < chunk.end:
            return None
        last = len(chunk.actions) - 1
        row = min(int((now + EPSILON_S - chunk.start) / chunk.period), last)
        past_row_s = now - chunk.start - row * chunk.period
        action: Floats = chunk.actions[row]
        if past_row_s > EPSILON_S and row < last:
            action = action + (chunk.actions[row + 1] - action) * (past_row_s / chunk.period)
        return Proposal(action, chunk)

    def pending(self, now: float) -> Chunk | None:
        """Returns the newest chunk's rows that are due at `now` or later."""
        if not self._chunks:
            return None
        chunk = self._chunks[-1]
        row = max(0, math.ceil((now - EPSILON_S - chunk.start) / chunk.period))
        if row >= len(chunk.actions):
            return None
        start = chunk.start + row * chunk.period
        return dataclasses.replace(chunk, actions=chunk.actions[row:], start=start)

    def deadline(self, now: float) -> float:
        """Returns the moment at which the plan runs out."""
        return max(now, self._chunks[-1].end) if self._chunks else now

    def wants_chunk(self, now: float) -> bool:
        if not self._chunks:
            return True
        chunk = self._chunks[-1]
        length_s = chunk.end - chunk.start
        replan_s = length_s / 2 if chunk.replan_s is None else min(chunk.replan_s, length_s)
        return now + EPSILON_S >= chunk.start + replan_s

    def _running(self, now: float) -> Chunk | None:
        while len(self._chunks) > 1 and self._chunks[1].start <= now + EPSILON_S:
            del self._chunks[0]
        return self._chunks[0] if self._chunks else None
