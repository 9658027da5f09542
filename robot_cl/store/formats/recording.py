"""What every reader produces: recordings, each a set of named streams with the source's values."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import Dimension, Floats, InputError
from robot_cl.store.formats.mapping import SourceMapping
from robot_cl.store.video import Codec, Packet

UNKNOWN = "unknown"


class UnreadableError(InputError):
    """Part of a source cannot be read. The rest may still be imported."""


@dataclass(frozen=True, kw_only=True)
class _Stream:
    times: Floats | None = None
    """When each reading arrived, in seconds. None if reading i simply belongs to step i."""
    stamps: Floats | None = None
    """When the sensor says that it took each."""


@dataclass(frozen=True)
class Numbers(_Stream):
    values: NDArray[Any]
    """(readings, dimensions)."""
    dimensions: tuple[Dimension, ...]

    @property
    def count(self) -> int:
        return len(self.values)


@dataclass(frozen=True)
class Arrays(_Stream):
    """Readings too large to hold at once, such as raw images."""

    count: int
    shape: tuple[int, ...]
    dtype: str
    read: Callable[[int, int], Iterable[NDArray[Any]]]
    """Yields the readings from one number up to another, one by one."""
    unit: str = UNKNOWN
    digest: int | None = None
    """A checksum of all its data, if the reader has read that anyway."""


@dataclass(frozen=True)
class Video(_Stream):
    """Encoded images, which are stored as they are."""

    count: int
    shape: tuple[int, ...]
    codec: Codec
    read: Callable[[int, int], Iterable[Packet]]
    """Yields what it takes to decode a range of frames, numbered from the range's start."""
    digest: int | None = None


Stream = Numbers | Arrays | Video


@dataclass(frozen=True)
class Marker:
    """The start of an episode, or with `ends` only the end of the one before."""

    time: float
    ends: bool = False
    labels: dict[str, Any] = field(default_factory=dict)
    """The episode's labels, with the keys of `Recording.labels`."""


@dataclass
class Recording:
    name: str
    streams: dict[str, Stream] = field(default_factory=dict)
    steps: int | None = None
    """None where streams have their own times, and steps are yet to be chosen."""
    step_times: Floats | None = None
    rate_hz: float | None = None
    usual_rate_hz: float = 10.0
    """What is assumed, with a warning, if nothing gives the rate."""
    labels: dict[str, Any] = field(default_factory=dict)
    """Any of task, instruction, success, kind, turns, interrupted and retired that it gives."""
    tasks: dict[int, dict[str, Any]] = field(default_factory=dict)
    """If its task changes: the labels of each task, by the step at which that begins."""
    markers: dict[str, list[Marker]] = field(default_factory=dict)
    types: dict[str, str] = field(default_factory=dict)
    """The type of each stream, if the format has types."""
    absent_cameras: list[str] = field(default_factory=list)
    """The cameras that the source declares, but lacks for this recording."""
    holes: dict[str, NDArray[np.bool_]] = field(default_factory=dict)
    """By stream: the steps at which it holds a filler, as the source lacks their data."""
    unwritten: dict[str, str] = field(default_factory=dict)
    """By name, a warning for each array that is left out as it was mostly never written."""
    derived: set[str] = field(default_factory=set)
    """The streams that the reader computed. A recording is recognised again without them."""
    warnings: list[str] = field(default_factory=list)

    def derive(self, name: str, stream: Stream) -> None:
        self.streams[name] = stream
        self.derived.add(name)


@dataclass
class Source:
    format: str
    recordings: Mapping[str, Callable[[], Recording]]
    """Loaders, by name."""
    propose: Callable[[Recording], "Proposed"]
    """Suggests how to read the source, given one of its recordings."""
    warnings: list[str] = field(default_factory=list)


@dataclass
class Proposed:
    mapping: SourceMapping
    assumptions: list[str] = field(default_factory=list)
    questions: list[str] = field(default_factory=list)
    """The choices that only the user can make. If there are any, a mapping file is needed."""


def is_camera(stream: Stream) -> bool:
    if isinstance(stream, Arrays):
        return stream.dtype == "uint8" and len(stream.shape) == 3 and stream.shape[2] == 3
    return isinstance(stream, Video)


def numbers(
    stream: str,
    values: NDArray[Any],
    names: Sequence[str] | None = None,
    units: str | Sequence[str] = UNKNOWN,
    **times: Floats | None,
) -> Numbers:
    """Makes a stream. Values that lack usable names are named after it."""
    values = values.reshape(len(values), int(np.prod(values.shape[1:])))
    width = values.shape[1]
    if names is None or len(set(names)) != width or len(names) != width or not all(names):
        stem = stream.strip("/").rpartition("/")[2].removeprefix("observation.")
        names = [stem] if width == 1 else [f"{stem}_{column}" for column in range(width)]
    units = [units] * width if isinstance(units, str) else units
    return Numbers(values, tuple(map(Dimension, names, units)), **times)
