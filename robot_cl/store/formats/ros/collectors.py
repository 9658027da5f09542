"""Gathers one topic's messages into streams or markers. There is a collector for each sort."""

import abc
import array
import contextlib
import dataclasses
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from robot_cl.core import Floats, ros_image
from robot_cl.store import video
from robot_cl.store.files import checksum
from robot_cl.store.formats.recording import Arrays, Marker, Stream, UnreadableError, numbers
from robot_cl.store.formats.ros import bitstream, images
from robot_cl.store.formats.ros.footage import LACKING, Footage
from robot_cl.store.formats.tensors import decodes, stills

EPISODE_TOPIC, STEP_TOPIC = "/robot_cl/episode", "/robot_cl/step"
"""The topics that `export` adds."""
NODE_TOPIC = "/policy/episode"
"""The end of the name of our policy node's episode topic, in any namespace."""

Fetch = Callable[[int], Any]
"""Reads a topic's message again, given its place among all the bag's messages."""

_VIDEO = "video"
_MAX_VALUES = 1024
_REPEAT_S = 1.5
_ENDINGS = ("", "stop", "end", "done", "success", "failure", "interrupted")
_SYSTEM_PACKAGES = {"rcl_interfaces", "rosgraph_msgs", "rosbag2_interfaces", "diagnostic_msgs"}
_SYSTEM_PACKAGES |= {"tf", "tf2_msgs", "visualization_msgs"}
_IGNORED_FIELDS = ("header", "layout", "stamp")
_IMAGE_TYPE = re.compile(
    r"^sensor_msgs/msg/Image$|\b(Compressed(Image|Video)|RawImage)$"
    r"|(?i:h26[45]|hevc|ffmpeg|theora).*(Packet|Frame|Image|Video)$"
)


class Collector(abc.ABC):
    def __init__(self) -> None:
        self._times, self._stamps = array.array("d"), array.array("d")
        self.left_out = Counter[str]()
        """By reason: the messages that `add` took, but that `streams` could not use."""

    @abc.abstractmethod
    def add(self, message: Any, logged: float, place: int, data: bytes) -> None:
        """Raises `UnreadableError` for a message that cannot be used."""

    @abc.abstractmethod
    def streams(self, topic: str, fetch: Fetch) -> dict[str, Stream]: ...

    def _note(self, message: Any, logged: float, stamp: Any = None) -> None:
        self._times.append(logged)
        stamp = getattr(getattr(message, "header", message), "stamp", stamp)
        if hasattr(stamp, "nanosec"):
            self._stamps.append(_seconds(stamp))

    def _clocks(self) -> dict[str, Floats | None]:
        stamped = len(self._stamps) == len(self._times)
        return {
            "times": np.array(self._times),
            "stamps": np.array(self._stamps) if stamped else None,
        }


class Named(Collector):
    """Values by name. Messages may list any of them in any order, and each holds until its next."""

    def __init__(self) -> None:
        super().__init__()
        self._groups: dict[
            tuple[str, tuple[str, ...]], tuple[array.array[int], array.array[float]]
        ] = {}

    def streams(self, topic: str, fetch: Fetch) -> dict[str, Stream]:
        streams: dict[str, Stream] = {}
        for field in dict.fromkeys(field for field, _ in self._groups):
            groups = {names: group for (own, names), group in self._groups.items() if own == field}
            names = list(dict.fromkeys(name for some in groups for name in some))
            values: Floats = np.zeros((len(self._times), len(names)))
            given = np.zeros(values.shape, bool)
            for some, (rows, flat) in groups.items():
                cells = np.ix_(np.array(rows), np.array([names.index(name) for name in some]))
                values[cells], given[cells] = np.reshape(flat, (len(rows), -1)), True
            latest = np.maximum.accumulate(np.where(given, np.arange(len(values))[:, None], -1))
            values = np.take_along_axis(values, np.where(latest < 0, given.argmax(0), latest), 0)
            name = f"{topic}.{field}" if field else topic
            streams[name] = numbers(name, values, names, "unknown", **self._clocks())
        return streams

    def _put(self, field: str, names: Sequence[str], values: Sequence[float]) -> None:
        if len(values) and len(values) == len(names):
            empty = array.array("q"), array.array("d")
            rows, flat = self._groups.setdefault((field, tuple(names)), empty)
            rows.append(len(self._times) - 1)
            flat.extend(values)


class Joints(Named):
    """sensor_msgs/JointState."""

    def add(self, message: Any, logged: float, place: int, data: bytes) -> None:
        fields = {"": message.position, "velocity": message.velocity, "effort": message.effort}
        names = _distinct(message.name, len(message.position))
        if not any(len(values) == len(names) > 0 for values in fields.values()):
            raise UnreadableError("a message's names and values differ in number")
        self._note(message, logged)
        for field, values in fields.items():
            self._put(field, names, values.tolist())


class Trajectories(Named):
    """trajectory_msgs/JointTrajectory. A point is the command once the previous one is due."""

    def __init__(self) -> None:
        super().__init__()
        self._plans: list[tuple[float, Any]] = []

    def add(self, message: Any, logged: float, place: int, data: bytes) -> None:
        self._plans.append((logged, message))

    def streams(self, topic: str, fetch: Fetch) -> dict[str, Stream]:
        ends = [*(logged for logged, _ in self._plans[1:]), np.inf]
        for (logged, plan), replaced in zip(self._plans, ends, strict=True):
            since = logged
            for point in plan.points:
                if since < replaced and len(point.positions):
                    self._times.append(since)
                    names = _distinct(plan.joint_names, len(point.positions))
                    self._put("", names, point.positions.tolist())
                since = logged + _seconds(point.time_from_start)
        return super().streams(topic, fetch)


class Flattened(Named):
    """Any other message, for the numbers in it."""

    def add(self, message: Any, logged: float, place: int, data: bytes) -> None:
        found = dict(zip(range(_MAX_VALUES + 1), _numbers_in(message, ""), strict=False))
        if not 0 < len(found) <= _MAX_VALUES:
            raise UnreadableError(f"it holds {'too many' if found else 'no'} numbers")
        self._note(message, logged)
        self._put("", *zip(*found.values(), strict=True))


class Markers(Collector):
    """A String, Bool, integer or Empty, which may say where episodes begin and end."""

    def __init__(self) -> None:
        super().__init__()
        self.said: list[Any] = []

    def add(self, message: Any, logged: float, place: int, data: bytes) -> None:
        self._note(message, logged)
        self.said.append(getattr(message, "data", None))

    def streams(self, topic: str, fetch: Fetch) -> dict[str, Stream]:
        if isinstance(self.said[0], str | None):
            return {}
        return {topic: numbers(topic, np.array(self.said), None, "unknown", **self._clocks())}

    def markers(self, topic: str) -> list[Marker]:
        markers, before = list[Marker](), (-np.inf, object())
        for time, said in zip(self._times, self.said, strict=True):
            # A value that is published over and over marks only its changes.
            event = said is None or (isinstance(said, str) and time - before[0] > _REPEAT_S)
            word = str(said).strip().lower()
            if event or said != before[1] or topic == EPISODE_TOPIC:
                marker = _marker(time, said, topic)
                if marker.ends and markers and not markers[-1].ends:
                    markers[-1].labels["interrupted"] = word == "interrupted"
                markers.append(marker)
            before = time, said
            if word in ("success", "failure"):
                begun = next((marker for marker in reversed(markers) if not marker.ends), None)
                if begun is not None:
                    begun.labels["success"] = word == "success"
        return markers


class Images(Collector):
    """Notes where the images are. They are read again as they are stored.

    Attributes:
        is_signal: Whether the topic carries measurements, and so is no camera if it is unreadable.
    """

    def __init__(self) -> None:
        super().__init__()
        self.is_signal = False
        self._places = array.array("q")
        self._kind: object = None
        self._first: Any = None
        self._footage = Footage()
        self._digest = 0

    def add(self, message: Any, logged: float, place: int, data: bytes) -> None:
        if not isinstance(getattr(message, "data", None), np.ndarray):
            raise UnreadableError("its messages have no array named data")
        self.is_signal |= images.is_signal(message)
        kind = _kind_of(message)
        if self._first is not None and kind != self._kind:
            raise UnreadableError("an image differs in size or format from the first")
        if kind == _VIDEO and not self._footage.add(bytes(message.data)):
            return
        if self._first is None:
            if kind != _VIDEO:
                self._stream("it", lambda _: message, 1)
            self._first, self._kind = message, kind
        self._note(message, logged, getattr(message, "timestamp", None))  # As Foxglove names it.
        self._places.append(place)
        self._digest = checksum(data, self._digest)

    def streams(self, topic: str, fetch: Fetch) -> dict[str, Stream]:
        def message(number: int) -> Any:
            return fetch(self._places[number]) if number else self._first

        if self._kind == _VIDEO or self._first is None:
            return self._video(topic, lambda number: bytes(message(number).data))
        stream = self._stream(topic, message, len(self._places))
        return {topic: dataclasses.replace(stream, digest=self._digest, **self._clocks())}  # type: ignore[arg-type]

    def _video(self, topic: str, data: Callable[[int], bytes]) -> dict[str, Stream]:
        times, stamps = np.array(self._times), self._clocks()["stamps"]
        in_order = stamps is not None and (np.diff(stamps) > 0).all()
        found = self._footage.stream(data, np.array(self._stamps) if in_order else times)
        self.left_out[LACKING] = len(times) - (found[0].count if found else 0)
        if found is None:
            return {}
        stream, shown = found
        times, stamps = times[shown], None if stamps is None else stamps[shown]
        if shown != sorted(shown):  # B-frames, stamped with when they were either taken or sent.
            times, stamps = np.sort(times), None if stamps is None else np.sort(stamps)
        return {topic: dataclasses.replace(stream, digest=self._digest, times=times, stamps=stamps)}

    def _stream(self, topic: str, message: Callable[[int], Any], count: int) -> Stream:
        if images.is_raw(first := message(0)):
            decode = images.raw_image
        elif images.is_compressed_depth(first):
            decode = images.compressed_depth
        else:
            return stills(topic, count, lambda number: bytes(message(number).data), sound=True)
        image = decode(first)
        return Arrays(
            count,
            image.shape,
            image.dtype.name,
            lambda a, b: map(decode, map(message, range(a, b))),
            ros_image.unit_of(images.format_of(first)),
        )


def collector_for(type_name: str) -> Collector | None:
    """Returns a new collector, or None for a type that does not describe the robot."""
    package, _, name = type_name.partition("/msg/")
    if package in _SYSTEM_PACKAGES or name == "CameraInfo":
        return None
    if package == "std_msgs" and re.fullmatch(r"String|Bool|Empty|U?Int\d+", name):
        return Markers()
    if _IMAGE_TYPE.search(type_name):
        return Images()
    sorts: dict[str, Callable[[], Collector]] = {
        "sensor_msgs/msg/JointState": Joints,
        "trajectory_msgs/msg/JointTrajectory": Trajectories,
    }
    return sorts.get(type_name, Flattened)()


def _kind_of(message: Any) -> object:
    """Returns what the images of one topic must have in common, having checked this one."""
    if images.is_raw(message):
        return message.encoding, message.height, message.width, len(message.data)
    if not (data := bytes(message.data)):
        raise UnreadableError("an image is empty")
    if images.is_compressed_depth(message):
        return images.format_of(message), images.compressed_depth(message).shape
    if (codec := video.still_codec(data)) is None and not bitstream.is_annex_b(data):
        raise UnreadableError(
            f"its data, of the format {images.format_of(message)[:60]!r}, is not JPEG, PNG, or "
            "H.264 or H.265 in Annex B form"
        )
    if images.is_depth(message) and codec != video.Codec("png"):
        raise UnreadableError("it is depth cut down to 8 bits. Its compressedDepth topic is exact")
    # FFMPEGPacket's encoding is the codec, FFmpeg's format, what FFmpeg was fed, and the original.
    if re.match(r"([^;]*;){2}bayer", images.format_of(message)):
        raise UnreadableError("its video is a Bayer mosaic. Republish it as colour images")
    if codec is not None and not decodes(data):
        raise UnreadableError("an image does not decode")
    return codec or _VIDEO


def _marker(time: float, said: Any, topic: str) -> Marker:
    if not isinstance(said, str):
        return Marker(time, ends=said is False or (said is not None and said < 0))
    if topic == EPISODE_TOPIC:
        with contextlib.suppress(ValueError, TypeError, RecursionError):  # Another tool's text.
            return Marker(time, labels={**json.loads(said)})
    if (word := said.strip().lower()) in _ENDINGS:
        return Marker(time, ends=True)
    if topic.endswith(NODE_TOPIC):
        # It counts as interrupted until its end comes. Earlier nodes sent only the instruction.
        labels = {"instruction": said.strip(), "kind": "unknown", "interrupted": True}
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            labels |= json.loads(said)
        return Marker(time, labels=labels)
    return Marker(time, labels={} if word in ("start", "begin") else {"instruction": said.strip()})


def _seconds(stamp: Any) -> float:
    return float((stamp.sec * 10**9 + stamp.nanosec) / 1e9)


def _distinct(names: Sequence[str], count: int) -> list[str]:
    """Gives joints that have no name of their own one from their place."""
    names = names or [""] * count
    return [n if n and n not in names[:at] else f"unnamed_{at}" for at, n in enumerate(names)]


def _numbers_in(value: Any, name: str) -> Iterator[tuple[str, float]]:
    if isinstance(value, int | float):
        yield name, float(value)
    elif isinstance(value, np.ndarray | list):
        items = value[: _MAX_VALUES + 1]
        for place, item in enumerate(items.tolist() if isinstance(items, np.ndarray) else items):
            yield from _numbers_in(item, f"{name}_{place}")
    elif dataclasses.is_dataclass(value):
        for key, item in vars(value).items():
            constant = key.isupper() or key.startswith("_")
            if not constant and key not in _IGNORED_FIELDS and not key.endswith("covariance"):
                yield from _numbers_in(item, f"{name}.{key}".lstrip("."))
