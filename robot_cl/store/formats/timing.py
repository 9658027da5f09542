"""Brings streams onto one clock, and chooses the steps and the episodes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import Floats, InputError, unknown_name
from robot_cl.store.episode import GAP_PERIODS
from robot_cl.store.formats.mapping import Cut
from robot_cl.store.formats.recording import Marker, Recording, Stream

RATE_TOLERANCE = 0.1
"""Rates that differ by less than this fraction count as the same."""
_MAX_SKEW_S = 0.5
"""More than this between two clocks is no longer latency."""
_MAX_STEPS = 50_000_000
_USUAL_RATES_HZ = np.array([1, 2, 5, 10, 12, 15, 20, 25, 30, 40, 50, 60, 100, 125, 200, 250, 500])


def measured_rate(times: Floats) -> float | None:
    """Returns the mean rate outside gaps."""
    intervals = np.diff(times)
    if not (intervals > 0).any():
        return None
    typical = np.percentile(intervals[intervals > 0], 75)
    return float(1 / intervals[intervals <= GAP_PERIODS * typical].mean())


def nominal_rate(times: Floats) -> float | None:
    """Rounds the measured rate, so that recordings of one robot agree on it."""
    if (rate := measured_rate(times)) is None:
        return None
    usual = _USUAL_RATES_HZ[np.abs(np.log(_USUAL_RATES_HZ / rate)).argmin()]
    return float(
        np.clip(usual if abs(rate / usual - 1) < 0.05 else float(f"{rate:.2g}"), 0.01, 1e4)
    )


def on_one_clock(recording: Recording, leads: Sequence[str], use_stamps: bool) -> Recording:
    """Gives every stream ascending `times` on one clock, warning where clocks disagree.

    That clock is the header stamps' of the first of `leads` that has sound ones, as they say when
    a reading was taken. A stream whose own stamps disagree, or that has none, is placed by when it
    arrived relative to that lead.
    """
    warnings = list(recording.warnings)
    arrived: Floats = np.zeros(1)
    stamped = arrived
    lead = next((name for name in leads if _sound(recording.streams[name])), None)
    if use_stamps and lead is not None:
        arrived = np.maximum.accumulate(_arrivals(recording.streams[lead]))
        stamped = np.maximum.accumulate(np.asarray(recording.streams[lead].stamps))
        if (skew := float(np.median(np.abs(arrived - stamped)))) > _MAX_SKEW_S:
            warnings.append(
                f"Clock mismatch: the header stamps of {lead} are {skew:.3g} s from the times at "
                "which they were logged, as with simulated time. Times follow the stamps; "
                "`clock: log` in a mapping follows the log."
            )

    def placed(times: Floats) -> Floats:
        return np.asarray(times + np.interp(times, arrived, stamped - arrived))

    streams = {}
    for name, stream in recording.streams.items():
        times = placed(_arrivals(stream))
        if use_stamps and stream.stamps is not None:
            skew = float(np.median(np.abs(stream.stamps - times)))
            if lead is not None and _sound(stream) and skew <= _MAX_SKEW_S:
                times = stream.stamps
            elif name in leads and stream.stamps.any() and skew > 0:
                how = (
                    f"are {skew:.3g} s from those of {lead}" if _sound(stream) else "do not ascend"
                )
                warnings.append(
                    f"Clock mismatch: the header stamps of {name} {how}, so it is aligned by when "
                    "it was logged."
                )
        streams[name] = replace(stream, times=np.maximum.accumulate(times), stamps=None)
    markers = {
        topic: [replace(mark, time=float(placed(np.array([mark.time]))[0])) for mark in marks]
        for topic, marks in recording.markers.items()
    }
    return replace(recording, streams=streams, markers=markers, warnings=warnings)


def steps_at(anchor: Floats, rate_hz: float) -> Floats:
    """Returns even steps over the time that `anchor` covers, leaving out its gaps."""
    count = int((anchor[-1] - anchor[0]) * rate_hz + 1e-3) + 1
    if count > _MAX_STEPS:
        raise InputError(f"rate_hz: {rate_hz:g} would make over {_MAX_STEPS:,} steps. Lower it.")
    steps = anchor[0] + np.arange(count) / rate_hz
    age = steps - anchor[anchor.searchsorted(steps, "right") - 1]
    return np.asarray(steps[age <= GAP_PERIODS / min(measured_rate(anchor) or rate_hz, rate_hz)])


def spans(recording: Recording, times: Floats, cut: Cut) -> list[tuple[Marker, float]]:
    """Returns where each episode starts, and the time before which it ends."""
    if cut.at_s is not None:
        return [(Marker(times[0] + start), times[0] + end) for start, end in cut.at_s]
    if cut.topic is not None:
        known = {topic.lstrip("/"): marks for topic, marks in recording.markers.items()}
        if (marks := known.get(cut.topic.lstrip("/"))) is None:
            raise unknown_name("marker topic", cut.topic, recording.markers)
    else:
        first: NDArray[np.bool_] = np.zeros(len(times) - 1, bool)
        if cut.gap_s is not None:
            first = np.diff(times) > cut.gap_s
        elif cut.every_s is not None:
            first = np.diff((times - times[0] + 1e-6) // cut.every_s) > 0
        marks = [Marker(-np.inf), *map(Marker, times[1:][first].tolist())]
    ends = [*(mark.time for mark in marks[1:]), np.inf]
    return [(mark, end) for mark, end in zip(marks, ends, strict=False) if not mark.ends]


def by_task(
    recording: Recording, times: Floats, cuts: list[tuple[Marker, float]]
) -> list[tuple[Marker, float]]:
    """Splits the result of `spans` wherever the task changes. Some pieces may hold no step."""
    if not recording.tasks:
        return cuts
    starts = [-np.inf, *(float(times[step]) for step in recording.tasks if step)]
    tasks = [*zip(starts, [*starts[1:], np.inf], recording.tasks.values(), strict=True)]
    return [
        (Marker(max(mark.time, start), labels=mark.labels | labels), min(end, stop))
        for mark, end in cuts
        for start, stop, labels in tasks
    ]


def _arrivals(stream: Stream) -> Floats:
    assert stream.times is not None
    return stream.times


def _sound(stream: Stream) -> bool:
    """Whether its stamps are set and ascend, but for the jitter between two publishers."""
    if (stamps := stream.stamps) is None or not stamps.any():
        return False
    advance = stream.count == 1 or stamps[-1] > stamps[0]
    return bool(advance and (np.maximum.accumulate(stamps) - stamps).max() <= _MAX_SKEW_S)
