"""Aligns a recording's streams to steps and cuts it into episodes. It reads no images."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import JOINTS, ActionSpec, Camera, Floats, InputError, Signal, Spec
from robot_cl.store.episode import GAP_PERIODS, Rows
from robot_cl.store.formats import missing_data, timing
from robot_cl.store.formats.columns import camera_streams, find, gather, relabelled
from robot_cl.store.formats.driving import Driving, driving, driving_across
from robot_cl.store.formats.mapping import NEXT_JOINTS, Columns, SourceMapping
from robot_cl.store.formats.recording import (
    UNKNOWN,
    Arrays,
    Numbers,
    Recording,
    Stream,
    UnreadableError,
    Video,
    is_camera,
)

_MAX_AGE_S = 0.5
"""As in the control loop, which holds the robot when a reading is older."""
_TOLERANCE_S = 1e-6
_MAX_STEPS_A_READING = 1000
_SLACK_S = 1.0
"""How much shorter than the others a topic may be, as topics begin and end a little apart."""


@dataclass(frozen=True)
class Readings:
    """The part of a stream that belongs to one episode."""

    stream: Stream
    start: int
    times: Floats
    seen: Rows
    """For each step, which of these readings it saw."""

    @property
    def stop(self) -> int:
        return self.start + len(self.times)

    @property
    def values(self) -> NDArray[Any]:
        """The readings themselves, for a stream of numbers."""
        assert isinstance(self.stream, Numbers)
        return self.stream.values[self.start : self.stop]


@dataclass(frozen=True)
class Aligned:
    """One episode of a recording, with its steps chosen but its images not yet read."""

    name: str
    spec: Spec
    times: Floats
    span_s: tuple[float, float]
    """The times of its first and last step, in seconds from the recording's first step."""
    sensors: dict[str, Readings]
    actions: Floats | None
    fresh: NDArray[np.bool_]
    """Whether each step has a recent joint reading and recent images."""
    driving: Driving
    camera_places: list[int]
    """Each camera's index among the recording's cameras, sorted by the names of their streams."""
    labels: dict[str, Any]
    warnings: list[str]
    recoloured: tuple[str, ...] = ()
    """The cameras whose red and blue the mapping reads otherwise than the format does."""


def align(recording: Recording, mapping: SourceMapping) -> Iterator[Aligned]:
    """Yields the episodes of a recording, as the mapping describes them."""
    cameras = _cameras(recording, mapping)
    if recording.steps is None:
        leads = [*_present(recording, mapping.joints), *cameras.values()]
        leads += _present(recording, mapping.action)
        recording = timing.on_one_clock(recording, leads, mapping.clock == "header")
    recoloured = _recoloured(recording, mapping, cameras)
    streams = recording.streams | {cameras[name]: stream for name, stream in recoloured.items()}
    whole = _Whole(replace(recording, streams=streams), mapping, cameras)
    if recording.tasks:
        whole.warnings.append("Its task changes on the way, so it is split there.")
    cuts = timing.spans(recording, whole.times, mapping.cut)
    parts = [
        (mark, end)
        for mark, end in timing.by_task(recording, whole.times, cuts)
        if len(whole.steps(mark.time, end))
    ]
    if not parts:
        raise UnreadableError("No step lies in the times that `cut` chooses.")
    for number, (mark, end) in enumerate(parts, 1):
        name = recording.name if len(parts) == 1 else f"{recording.name}, part {number}"
        part = whole.part(name, mark.time, end, recording.labels | mark.labels)
        warnings = whole.warnings if number == 1 else []
        yield replace(part, warnings=warnings, recoloured=tuple(recoloured))


class _Whole:
    """A recording's sensors, commands and steps, before it is cut."""

    def __init__(
        self, recording: Recording, mapping: SourceMapping, cameras: dict[str, str]
    ) -> None:
        self.warnings = [*recording.warnings, *recording.unwritten.values()]
        joints = _columns(recording, mapping.joints, JOINTS, self.warnings)
        if joints is None and not cameras:
            raise UnreadableError(" ".join(["It has neither joints nor images.", *self.warnings]))
        images = {name: cast(Arrays | Video, recording.streams[s]) for name, s in cameras.items()}
        self.times, rate_hz = _steps(recording, mapping, joints, [*images.values()], self.warnings)
        state = joints or Numbers(np.empty((len(self.times), 0)), ())
        self._sensors: dict[str, Stream] = {JOINTS: state, **images}
        signals = []
        for name, stream in _signals(recording, mapping, set(cameras.values())).items():
            while name in self._sensors:
                name = f"source/{name}"
            self._sensors[name] = stream
            signals.append(_signal(name, stream))

        self._how, self._commands = mapping.action, None
        if self._how.streams != (NEXT_JOINTS,):
            self._commands = _columns(recording, self._how, "action", self.warnings)
        elif joints is not None:
            values = relabelled(joints.dimensions, self._how, "action")
            self._commands = replace(joints, dimensions=values)
        how, action = self._how, None
        if self._commands is not None and self._commands.dimensions:
            action = ActionSpec(self._commands.dimensions, how.space, how.mode, how.frame)
        sizes = tuple(Camera(name, *stream.shape[:2]) for name, stream in images.items())
        self._spec = Spec(state.dimensions, sizes, action, float(rate_hz), tuple(signals))

        used = [*_present(recording, mapping.joints), *_present(recording, self._how)]
        self._filled = missing_data.holes(
            recording, [*used, *cameras.values()], self.times, self.warnings
        )
        self._recording, self._kind = recording, mapping.kind
        every = sorted(name for name, stream in recording.streams.items() if is_camera(stream))
        self._camera_places = [every.index(stream) for stream in cameras.values()]
        self._lost_commands = missing_data.lost_commands(
            self._commands, joints, self.times, self.warnings
        )
        for name, each in (*self._sensors.items(), ("the action", self._commands)):
            if each is not None and each.times is None and each.count != len(self.times):
                self.warnings.append(
                    f"It has {len(self.times)} steps, but {name} has {each.count} readings."
                )

    def steps(self, begin: float, end: float) -> Rows:
        first, stop = self.times.searchsorted(np.array([begin, end]) - _TOLERANCE_S).tolist()
        return np.arange(first, stop)

    def part(self, name: str, begin: float, end: float, labels: dict[str, Any]) -> Aligned:
        steps, rate_hz = self.steps(begin, end), self._spec.rate_hz
        steering = (JOINTS, *self._spec.camera_names)
        sensors = {
            sensor: _readings(stream, self.times, steps, begin, end, always=sensor in steering)
            for sensor, stream in self._sensors.items()
        }
        fresh = [_fresh(sensors[sensor], self.times[steps], steps, rate_hz) for sensor in steering]
        actions = None
        if self._commands is not None and self._how.streams == (NEXT_JOINTS,):
            seen = sensors[JOINTS].values[sensors[JOINTS].seen].astype(float)
            actions = np.vstack([seen[1:], seen[-1:]])
            actions = actions - seen if self._how.mode == "relative" else actions
        elif self._commands is not None:
            actions = _actions(self._commands, self.times, steps, rate_hz, self._how)
            actions[self._lost_commands[steps]] = np.nan
        times, sound = self.times[steps], np.all([*fresh, ~self._filled[steps]], axis=0)
        span_s = float(times[0] - self.times[0]), float(times[-1] - self.times[0])
        drove, places = self._driving(steps, begin, labels), self._camera_places
        return Aligned(
            name, self._spec, times, span_s, sensors, actions, sound, drove, places, labels, []
        )

    def _driving(self, steps: Rows, begin: float, labels: dict[str, Any]) -> Driving:
        if self._kind is not None:
            return driving({"kind": self._kind}, steps)
        if self._recording.steps is not None:
            return driving(labels, steps)
        for markers in self._recording.markers.values():
            if "kind" not in labels and any("kind" in marker.labels for marker in markers):
                return driving_across(markers, self.times[steps])
        return driving(labels, self.times[steps] - begin)


def _cameras(recording: Recording, mapping: SourceMapping) -> dict[str, str]:
    cameras = {}
    for name, stream in camera_streams(recording, mapping).items():
        if stream in recording.unwritten:
            raise UnreadableError(
                f"{recording.unwritten[stream]} `cameras` in a mapping can leave it out."
            )
        if stream not in recording.streams:
            if stream not in recording.absent_cameras:
                recording.warnings.append(f"The camera {stream} is missing.")
        elif is_camera(recording.streams[stream]):
            cameras[name] = stream
        else:
            raise InputError(f"{stream} holds no colour images. List it under signals instead.")
    return cameras


def _recoloured(
    recording: Recording, mapping: SourceMapping, cameras: dict[str, str]
) -> dict[str, Stream]:
    """Returns, by name, the cameras that `swap_red_blue` changes."""
    if (swapped := mapping.swap_red_blue) is None:
        return {}
    if isinstance(swapped, bool):
        swapped = tuple(cameras) if swapped else ()
    changed: dict[str, Stream] = {}
    for name, own in cameras.items():
        stream = recording.streams[own]
        if isinstance(stream, Video) and (stream.codec.channels == "bgr") != (name in swapped):
            codec = replace(stream.codec, channels="bgr" if name in swapped else "rgb")
            changed[name] = replace(stream, codec=codec)
        elif isinstance(stream, Arrays) and name in swapped:
            changed[name] = _reversed_channels(stream)
    return changed


def _reversed_channels(images: Arrays) -> Arrays:
    def read(start: int, stop: int) -> Iterator[NDArray[Any]]:
        return (np.ascontiguousarray(image[..., ::-1]) for image in images.read(start, stop))

    return replace(images, read=read)


def _present(recording: Recording, columns: Columns) -> list[str]:
    return [own for name in columns.streams if (own := find(recording, name))]


def _columns(
    recording: Recording, columns: Columns, what: str, warnings: list[str]
) -> Numbers | None:
    if unwritten := [name for name in columns.streams if name in recording.unwritten]:
        raise UnreadableError(recording.unwritten[unwritten[0]])
    if missing := [name for name in columns.streams if find(recording, name) is None]:
        warnings.append(f"It has no {what}, as it lacks {', '.join(missing)}.")
    return gather(recording, columns, what) if columns.streams and not missing else None


def _steps(
    recording: Recording,
    mapping: SourceMapping,
    joints: Numbers | None,
    cameras: list[Stream],
    warnings: list[str],
) -> tuple[Floats, float]:
    """Returns the steps' times, and their nominal rate."""
    times, declared = recording.step_times, mapping.rate_hz or recording.rate_hz
    if recording.steps is None:
        if times is None:
            times = _anchor(joints, cameras, warnings)
        if mapping.rate_hz is not None:
            times = timing.steps_at(times, mapping.rate_hz)
        return times, declared or timing.nominal_rate(times) or recording.usual_rate_hz

    if recording.steps == 0:
        raise UnreadableError("It has no steps.")
    most = max(stream.count for stream in recording.streams.values())
    if recording.steps > _MAX_STEPS_A_READING * most:
        raise UnreadableError(f"It declares {recording.steps:,} steps, but has {most} readings.")
    if times is not None and len(times) > 1:
        ascends = np.isfinite(times).all() and (np.diff(times) >= 0).all()
        measured = timing.measured_rate(times) if ascends else None
        if measured is None or (declared and not 0.5 < measured / declared < 2):
            how = f"suggest {measured:.3g} Hz" if measured else "do not ascend"
            warnings.append(f"Clock mismatch: its timestamps {how}, so steps are spaced evenly.")
            times = None
        elif declared and abs(measured / declared - 1) > timing.RATE_TOLERANCE:
            warnings.append(f"Clock mismatch: it ran at {measured:.3g} Hz, not {declared:g} Hz.")
    rate_hz = declared or (None if times is None else timing.nominal_rate(times))
    if rate_hz is None:
        rate_hz = recording.usual_rate_hz
        warnings.append(f"It gives no rate, so {rate_hz:g} Hz is assumed. A mapping sets rate_hz.")
    if times is None or not np.isfinite(times).all():
        times = np.arange(recording.steps) / rate_hz
    return times, rate_hz


def _anchor(joints: Numbers | None, cameras: list[Stream], warnings: list[str]) -> Floats:
    """Returns the slowest camera's times, so that no step lacks a new image, or else the joints'.

    A camera that takes rare snapshots, or that stopped early, does not count.
    """
    clocks = [camera.times for camera in cameras if camera.times is not None]
    clocks = [times for times in clocks if 4 * len(times) >= max(map(len, clocks))]
    clocks = [times for times in clocks if np.ptp(times) >= max(map(np.ptp, clocks)) - _SLACK_S]
    own = None if joints is None else joints.times
    anchor = min(clocks, key=len, default=own)
    assert anchor is not None
    if own is not None and np.ptp(own) - np.ptp(anchor) > max(_SLACK_S, 0.1 * np.ptp(own)):
        warnings.append(
            f"The cameras cover only {np.ptp(anchor):.1f} s of its {np.ptp(own):.1f} s, and so do "
            "the steps. `cameras: none` in a mapping makes steps of all of it."
        )
    return np.unique(anchor)


def _signals(recording: Recording, mapping: SourceMapping, cameras: set[str]) -> dict[str, Stream]:
    if mapping.signals is not None:
        named = {name: find(recording, stream) for name, stream in mapping.signals.items()}
        signals = {name: recording.streams[own] for name, own in named.items() if own}
        for name, stream in signals.items():
            if not isinstance(stream, Numbers | Arrays):
                raise InputError(f"{name} is a video. List it under cameras instead.")
        return signals
    # A stream also stays if steps do not keep all of it: its other columns, or its own times.
    used = set(cameras)
    if mapping.joints.only is None and (recording.steps or len(mapping.joints.streams) == 1):
        used.update(_present(recording, mapping.joints))
    if mapping.action.only is None and recording.steps:
        used.update(_present(recording, mapping.action))
    return {n: s for n, s in recording.streams.items() if n not in used and not is_camera(s)}


def _signal(name: str, stream: Stream) -> Signal:
    if isinstance(stream, Numbers):
        units = {value.unit for value in stream.dimensions}
        names = tuple(value.name for value in stream.dimensions)
        unit = units.pop() if len(units) == 1 else UNKNOWN
        return Signal(name, (len(names),), stream.values.dtype.name, unit, names)
    assert isinstance(stream, Arrays)
    return Signal(name, stream.shape, stream.dtype, stream.unit)


def _readings(
    stream: Stream, times: Floats, steps: Rows, begin: float, end: float, always: bool
) -> Readings:
    """Returns the readings of these steps. With `always`, early steps see the first reading."""
    if stream.times is None:
        rows = np.minimum(steps, stream.count - 1)
        start, stop = int(rows[0]), int(rows[-1]) + 1
        own = times if stream.stamps is None else stream.stamps
        return Readings(stream, start, own[start:stop], rows - start)
    rows = stream.times.searchsorted(times[steps] + _TOLERANCE_S, "right") - 1
    rows = np.maximum(rows, 0) if always else rows
    start, stop = stream.times.searchsorted(np.array([begin, end]) - _TOLERANCE_S).tolist()
    start, stop = min(start, max(int(rows[0]), 0)), max(stop, int(rows[-1]) + 1)
    return Readings(stream, start, stream.times[start:stop], np.where(rows < 0, -1, rows - start))


def _fresh(readings: Readings, times: Floats, steps: Rows, rate_hz: float) -> NDArray[np.bool_]:
    if readings.stream.times is None:
        return np.asarray(steps < readings.stream.count)
    period = 1 / min(timing.measured_rate(readings.times) or rate_hz, rate_hz)
    age = times - readings.times[readings.seen]
    return np.asarray((age >= -period) & (age <= max(_MAX_AGE_S, GAP_PERIODS * period)))


def _actions(commands: Numbers, times: Floats, steps: Rows, rate_hz: float, how: Columns) -> Floats:
    """Returns for each step the command in force when its period ends, or NaN without one."""
    if commands.times is None:
        rows, known = steps, steps < commands.count
    else:
        ends = np.minimum(np.append(times[1:], np.inf), times + 1 / rate_hz)[steps]
        rows = commands.times.searchsorted(ends - 1000 * _TOLERANCE_S / rate_hz) - 1
        # A position is held until the next, even across a cut; a change is made only once.
        since = times[steps] if how.mode == "relative" else -np.inf
        known = (rows >= 0) & (commands.times[rows] >= since - _TOLERANCE_S)
    values = commands.values[rows.clip(0, commands.count - 1)].astype(float)
    return np.where(known[:, None], values, np.nan)
