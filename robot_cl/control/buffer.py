"""Holds the current plan and reads it at the robot's own rate."""

import dataclasses
import math

import numpy as np

from robot_cl.core import Chunk, Floats, Proposal

EPSILON_S = 1e-6
"""Moments closer than this are the same: sums of periods carry rounding error."""
_BLEND_S = 0.1


class ChunkBuffer:
    """The chunk that is running, and any that arrived ahead of its start.

    A chunk that arrives late has drifted from what the robot did meanwhile. So the robot's ticks
    fade from the old plan to it.
    """

    def __init__(self, tick_s: float = _BLEND_S) -> None:
        self._tick_s = tick_s
        self._chunks: list[Chunk] = []
        self._last_given: Chunk | None = None
        self._jump: tuple[float, Floats] | None = None
        """The last tick on the old plan, and how far that plan was from the new one."""

    def add(self, chunk: Chunk, now: float = -math.inf) -> None:
        """Takes `chunk`, unless it has expired or the last one is better."""
        if now + EPSILON_S >= chunk.end or not chunk.replaces(self._last_given):
            return
        self._last_given = chunk
        ran_until = max(chunk.start, self._chunks[-1].end) if self._chunks else chunk.start
        old = self.proposal(now) if now > chunk.start + EPSILON_S else None
        if now > ran_until + EPSILON_S:
            chunk = _postponed(chunk, now - ran_until)
        self._chunks = [*(held for held in self._chunks if held.start <= chunk.start), chunk]
        self._jump = None
        if old is not None and np.isfinite(gap := old.action - _action(chunk, now)).all():
            self._jump = now - self._tick_s, gap

    def proposal(self, now: float) -> Proposal | None:
        """Interpolates the plan linearly. Returns None outside it."""
        while len(self._chunks) > 1 and self._chunks[1].start <= now + EPSILON_S:
            del self._chunks[0]
        chunk = self._chunks[0] if self._chunks else None
        if chunk is None or not chunk.start <= now + EPSILON_S < chunk.end:
            return None
        action = _action(chunk, now)
        if self._jump is not None and (left_s := self._jump[0] + _BLEND_S - now) > EPSILON_S:
            action = action + self._jump[1] * (left_s / _BLEND_S)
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

    def wants_chunk(self, now: float, lead_s: float = 0.0) -> bool:
        """Whether the policy's replanning time has come, or the plan has only `lead_s` left."""
        if not self._chunks:
            return True
        chunk = self._chunks[-1]
        length_s = chunk.end - chunk.start
        return now + EPSILON_S >= chunk.start + min(_replan_s(chunk), length_s - lead_s)


def _replan_s(chunk: Chunk) -> float:
    return (chunk.end - chunk.start) / 2 if chunk.replan_s is None else chunk.replan_s


def _postponed(chunk: Chunk, held_s: float) -> Chunk:
    """Delays a chunk by the time that the robot held, to avoid a jump. Its end stays the same."""
    rows = max(len(chunk.actions) - round(held_s / chunk.period), 1)
    return dataclasses.replace(
        chunk,
        actions=chunk.actions[:rows],
        start=chunk.start + held_s,
        replan_s=max(_replan_s(chunk) - held_s, 0),
    )


def _action(chunk: Chunk, now: float) -> Floats:
    last = len(chunk.actions) - 1
    row = min(int((now + EPSILON_S - chunk.start) / chunk.period), last)
    past_row_s = now - chunk.start - row * chunk.period
    action: Floats = chunk.actions[row]
    if past_row_s > EPSILON_S and row < last:
        action = action + (chunk.actions[row + 1] - action) * (past_row_s / chunk.period)
    return action
