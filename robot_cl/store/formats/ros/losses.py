"""Finds where a bag lacks frames of a video. Frames are numbered in the order of their messages."""

import itertools
import statistics
from collections.abc import Iterator, Sequence

import numpy as np

from robot_cl.core import Floats
from robot_cl.store.formats.ros.bitstream import Header
from robot_cl.store.formats.timing import measured_rate

_MIN_MODULUS = 16
_MAX_REORDERED = 32


def frames_after_losses(codec: str, headers: Sequence[Header], times: Floats) -> set[int]:
    """Returns the frames that may follow a lost one. The first of `headers` is a keyframe.

    A pause alone is no loss, as a camera may skip frames before they are encoded.
    """
    if codec == "h264":
        return {*_skipped_numbers(headers), *_hidden(headers, times, _MIN_MODULUS)}
    sequences = [*_showing_orders(headers)]
    reach = max(_reach([*counts.values()]) for counts in sequences)
    found = {min(counts) for counts in sequences[1:]} | {*_near_holes(sequences, reach)}
    # With B-frames, the frame that is shown last before a keyframe leaves no hole if it is lost.
    return found | {*_hidden(headers, times, 1 if reach else _MIN_MODULUS)}


def _skipped_numbers(headers: Sequence[Header]) -> Iterator[int]:
    """H.264 counts the frames that others may refer to."""
    for at, (before, header) in enumerate(itertools.pairwise(headers), 1):
        expected = (before.count + before.is_reference) % before.modulus
        if header.count != expected and not header.resets:
            yield at


def _showing_orders(headers: Sequence[Header]) -> Iterator[dict[int, int]]:
    """Yields H.265's counts by frame, anew wherever they restart, as after a lost keyframe."""
    counts: dict[int, int] = {}
    taken, count = set[int](), 0
    for at, header in enumerate(headers):
        half = header.modulus // 2
        change = (header.count - count + half) % header.modulus - half
        count += change
        if counts and (header.resets or count in taken or change < -_MAX_REORDERED):
            yield counts
            counts, taken, count = {}, set(), header.count
        counts[at] = count
        taken.add(count)
    yield counts


def _reach(counts: Sequence[int]) -> int:
    """Returns how far before an earlier message's frame a frame is shown at most."""
    return int((np.maximum.accumulate(counts) - counts).max())


def _near_holes(sequences: Sequence[dict[int, int]], reach: int) -> Iterator[int]:
    shown = [np.sort([*counts.values()]) for counts in sequences]
    step = min((np.diff(each).min() for each in shown if len(each) > 1), default=1)
    for counts, ordered in zip(sequences, shown, strict=True):
        frames, own = np.array([*counts.items()]).T
        for hole in np.flatnonzero(np.diff(ordered) > step):
            near = (own > ordered[hole] - reach) & (own <= ordered[hole + 1] + reach)
            yield from frames[near].tolist()


def _hidden(headers: Sequence[Header], times: Floats, cycle: int) -> Iterator[int]:
    """Yields the frames after a pause in which the count may have come round to where it was.

    It does so in `cycle` frames, or from one keyframe to the next, or sooner by both together.
    """
    missed = np.rint(np.diff(times, prepend=times[0]) * (measured_rate(times) or 0)) - 1
    keys = [at for at, header in enumerate(headers) if header.key]
    usual = min(statistics.multimode(np.diff(keys).tolist()), default=np.inf)
    for first, stop in itertools.pairwise([*keys, len(headers)]):
        for at in (first + np.flatnonzero(missed[first:stop] > 0)).tolist():
            lacks_keyframe = stop - first > usual and at - first + missed[at] >= usual
            if missed[at] >= min(cycle, usual) or lacks_keyframe:
                yield at
