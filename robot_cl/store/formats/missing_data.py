"""Finds the steps at which a recording lacks data, and holds a filler or a stale command."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import Floats
from robot_cl.store.formats.recording import Numbers, Recording

_SILENCE_S = 0.5
_MIN_COMMANDS = 10
_MOVED = 0.1
"""A joint has moved if it covers this fraction of its range in the recording."""


def holes(
    recording: Recording, streams: Sequence[str], times: Floats, warnings: list[str]
) -> NDArray[np.bool_]:
    """Returns the steps at which any of these streams holds a filler."""
    filled = np.zeros(len(times), bool)
    for name in streams:
        if (own := recording.holes.get(name)) is not None:
            filled[: len(own)] |= own[: len(times)]
            warnings.append(
                f"{name} has no files or chunks for {own.sum()} steps, from step {own.argmax()} "
                "on, so they read as zeros and are not learned from. Is the copy complete?"
            )
    return filled


def lost_commands(
    commands: Numbers | None, joints: Numbers | None, times: Floats, warnings: list[str]
) -> NDArray[np.bool_]:
    """Returns the steps at which a steady stream of commands was silent, yet the robot moved on.

    If the robot stood still, or commands only ever came now and then, the last one still held.
    """
    lost = np.zeros(len(times), bool)
    if commands is None or joints is None or commands.times is None or joints.times is None:
        return lost
    sent = commands.times
    if len(sent) < _MIN_COMMANDS or np.median(np.diff(sent)) > _SILENCE_S / 2:
        return lost
    values = np.nan_to_num(joints.values.astype(float))
    ranges, ends = np.ptp(values, axis=0), np.append(sent[1:], np.inf)
    # The noise of a still joint must not count as motion.
    min_motion = _MOVED * np.maximum(ranges, ranges.max(initial=0) / 2)
    for at in np.flatnonzero(ends - sent > 2 * _SILENCE_S):
        first, stop = joints.times.searchsorted([sent[at] + 2 * _SILENCE_S, ends[at]])
        if stop > first and (np.ptp(values[first:stop], axis=0) > min_motion).any():
            lost |= (times > sent[at] + _SILENCE_S) & (times < ends[at])
    if lost.any():
        warnings.append(
            f"Commands fall silent while the robot moves on, so {lost.sum()} steps have no action."
        )
    return lost
