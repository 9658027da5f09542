"""Finds in a recording the streams that a mapping names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import JOINTS, Dimension, InputError, unknown_name
from robot_cl.store.formats.mapping import Columns, SourceMapping
from robot_cl.store.formats.recording import Numbers, Recording, is_camera

_CAMERA_PREFIX = re.compile(r"^(observation\.(images?\.)?|video\.|observations?/images?/|obs/)")
_CAMERA_SUFFIX = re.compile(
    r"(?<=\w)(/image(_raw|_rect|_color|_rect_color|_rect_raw)?)?"
    r"(/(compressed|ffmpeg|foxglove))?$"
)


def find(recording: Recording, name: str) -> str | None:
    """Returns the recording's name for a stream that a mapping may spell a little differently."""
    if name in recording.streams:
        return name
    return next((own for own in recording.streams if _spelt(own) == _spelt(name)), None)


def gather(recording: Recording, columns: Columns, what: str) -> Numbers:
    """Puts streams side by side, at the first one's times, and names their columns."""
    streams = {}
    for name in columns.streams:
        if not isinstance(stream := recording.streams[find(recording, name) or name], Numbers):
            raise InputError(f"The {what} cannot come from {name}, which is not a row of numbers.")
        streams[name] = stream
    first, count = next(iter(streams.values())), min(s.count for s in streams.values())
    if first.times is None:
        values = np.hstack([stream.values[:count] for stream in streams.values()])
        times = None
    else:
        values, times = _merged(list(streams.values()), backfills=what == JOINTS)

    repeats = Counter(value.name for stream in streams.values() for value in stream.dimensions)
    dimensions = [
        replace(value, name=f"{name.strip('/')}/{value.name}") if repeats[value.name] > 1 else value
        for name, stream in streams.items()
        for value in stream.dimensions
    ]
    if columns.only is not None:
        places = {_spelt(value.name): place for place, value in enumerate(dimensions)}
        for name in columns.only:
            if _spelt(name) not in places:
                raise unknown_name(f"column of the {what}", name, places)
        chosen = [places[_spelt(name)] for name in columns.only]
        values, dimensions = values[:, chosen], [dimensions[place] for place in chosen]
    stamps = first.stamps if len(streams) == 1 else None
    return Numbers(values, relabelled(dimensions, columns, what), times=times, stamps=stamps)


def relabelled(values: Sequence[Dimension], columns: Columns, what: str) -> tuple[Dimension, ...]:
    names = columns.names or [value.name for value in values]
    units = columns.units or [value.unit for value in values]
    units = [*units] * len(values) if len(units) == 1 else units
    for key, given in (("names", names), ("units", units)):
        if len(given) != len(values):
            raise InputError(
                f"There are {len(given)} {key} for the {len(values)} columns of the {what}: "
                f"{', '.join(value.name for value in values)}. Give one for each."
            )
    # Limits in another unit would be wrong.
    return tuple(
        replace(value, name=name) if unit == value.unit else Dimension(name, unit)
        for value, name, unit in zip(values, names, units, strict=True)
    )


def camera_streams(recording: Recording, mapping: SourceMapping) -> dict[str, str]:
    """Returns each camera's stream by the camera's name, whether it is present or not."""
    if mapping.cameras is not None:
        return {name: find(recording, stream) or stream for name, stream in mapping.cameras.items()}
    streams = [name for name, stream in recording.streams.items() if is_camera(stream)]
    short = {stream: _short(stream) for stream in sorted({*streams, *recording.absent_cameras})}
    repeats = Counter([JOINTS, *recording.streams.keys() - short.keys(), *short.values()])
    return {name if repeats[name] == 1 else stream: stream for stream, name in short.items()}


def _short(stream: str) -> str:
    return _CAMERA_SUFFIX.sub("", _CAMERA_PREFIX.sub("", stream), 1).strip("/").replace("/", "_")


def _merged(streams: Sequence[Numbers], backfills: bool) -> tuple[NDArray[Any], NDArray[Any]]:
    """Follows the stream with the most readings, holding the last value of each other.

    A joint is presumably where it is first seen, but nothing was commanded before a first command.
    """
    times = max(streams, key=lambda stream: stream.count).times
    assert times is not None
    parts = []
    for stream in streams:
        own = times if stream.times is None else stream.times
        rows = np.arange(len(times)) if own is times else own.searchsorted(times, "right") - 1
        values = stream.values[rows.clip(0, stream.count - 1)]
        parts.append(values if backfills else np.where(rows[:, None] < 0, np.nan, values))
    return np.hstack(parts), times


def _spelt(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split()).lstrip("/")
