"""Writes episodes, one after another, as a ROS 2 bag in MCAP. Sensors keep their own rates."""

import datetime
import functools
import heapq
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rosbags.rosbag2 import StoragePlugin, Writer

from robot_cl.core import JOINTS, Floats, Spec
from robot_cl.store import Episode
from robot_cl.store.formats.exporting import Clip, Warn, columns_of, commands, labels_of, still
from robot_cl.store.formats.ros.collectors import EPISODE_TOPIC, STEP_TOPIC
from robot_cl.store.formats.ros.conventions import ACTION_TOPIC, JOINTS_TOPIC
from robot_cl.store.formats.ros.decoding import standard_types

_PAUSE_NS = 2 * 10**9
"""The pause between two episodes."""
_DEPTH_ENCODINGS = {"uint16": "16UC1", "float32": "32FC1"}

_Timed = tuple[int, str, Any]
"""Nanoseconds, a topic and a message."""


def write_bag(
    folder: Path, clips: Sequence[Clip], spec: Spec, warn: Warn, advance: Callable[[], object]
) -> None:
    """Writes a bag. The clips are whole episodes, as a bag keeps gaps and marks who drove."""
    episodes = [clip.episode for clip in clips]
    if {joint.unit for joint in spec.joints} - {"rad", "m"}:
        warn("Joints keep their own units, though ROS tools will take them for radians and metres.")
    types, topics = standard_types(), _topics(episodes, spec)
    start_ns = int(datetime.datetime.fromisoformat(episodes[0].created).timestamp()) * 10**9
    connections: dict[str, Any] = {}
    with Writer(folder, version=8, storage_plugin=StoragePlugin.MCAP) as bag:
        for clip in clips:
            for time_ns, topic, message in _messages(clip, spec, topics, start_ns):
                type_name = message.__msgtype__
                if topic not in connections:
                    connections[topic] = bag.add_connection(topic, type_name, typestore=types)
                bag.write(connections[topic], time_ns, types.serialize_cdr(message, type_name))
            start_ns = time_ns + _PAUSE_NS
            advance()


def _topics(episodes: Sequence[Episode], spec: Spec) -> dict[str, str]:
    topics: dict[str, str] = {}
    for name in spec.sensor_names[1:]:
        word = re.sub(r"^(?=\d|$)", "sensor_", re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_"))
        pattern = "/signals/{}"
        if name in spec.camera_names:
            encoded = any(episode.codec(name) for episode in episodes)
            pattern = "/camera/{}/image_raw/compressed" if encoded else "/camera/{}/image_raw"
        words = itertools.chain([word], (f"{word}_{number}" for number in itertools.count(2)))
        topics[name] = next(t for t in map(pattern.format, words) if t not in topics.values())
    return topics


def _messages(clip: Clip, spec: Spec, topics: dict[str, str], start_ns: int) -> Iterator[_Timed]:
    """Returns an episode's messages in the order of their times, which begin at `start_ns`."""
    episode = clip.episode
    steps = episode.read("steps/time")
    zero = min(steps[0], *(episode.times(name).min(initial=np.inf) for name in spec.sensor_names))

    def timed(
        topic: str, times: Floats, values: Iterable[Any], message: Callable[[Any, Any], Any]
    ) -> Iterator[_Timed]:
        for time, value in zip(np.maximum.accumulate(times).tolist(), values, strict=True):
            time_ns = start_ns + round((time - zero) * 1e9)
            stamp = _make("builtin_interfaces/msg/Time", *divmod(time_ns, 10**9))
            yield time_ns, topic, message(_make("std_msgs/msg/Header", stamp, ""), value)

    about = labels_of(clip, steps - zero) | {
        "instruction": episode.labels.instruction,
        "spec": spec.to_json(),
        "topics": topics,
    }
    streams: list[Iterable[_Timed]] = [
        [(start_ns, EPISODE_TOPIC, _make("std_msgs/msg/String", json.dumps(about)))],
        timed(STEP_TOPIC, steps, steps, lambda header, _: header),
    ]
    if spec.joints:
        joints = np.concatenate([*episode.readings(JOINTS)])[:, columns_of(episode, spec)]
        state = functools.partial(_joint_state, spec.joint_names)
        streams.append(timed(JOINTS_TOPIC, episode.times(JOINTS), joints, state))
    if spec.action is not None:
        known = np.isfinite(actions := commands(episode, spec)).all(axis=1)
        command = functools.partial(_joint_state, spec.action_names)
        streams.append(timed(ACTION_TOPIC, steps[known], actions[known], command))
    for name, topic in topics.items():
        if name in spec.camera_names and topic.endswith("/compressed"):
            streams.append(timed(topic, episode.times(name), _files(episode, name), _compressed))
        else:
            streams.append(timed(topic, episode.times(name), _values(episode, name), _raw))
    return heapq.merge(*streams, key=lambda each: each[0])


def _values(episode: Episode, sensor: str) -> Iterator[NDArray[Any]]:
    return (value for piece in episode.readings(sensor) for value in piece)


def _files(episode: Episode, camera: str) -> Iterator[bytes]:
    if (codec := episode.codec(camera)) and codec.still and codec.channels == "rgb":
        return (packet.data for packet in episode.packets(camera))
    return (still(image, ".jpg") for image in _values(episode, camera))


def _joint_state(names: Sequence[str], header: Any, row: Floats) -> Any:
    no_values = np.zeros(0), np.zeros(0)  # Of velocity and effort.
    return _make("sensor_msgs/msg/JointState", header, list(names), row.copy(), *no_values)


def _compressed(header: Any, file: bytes) -> Any:
    kind = "png" if file.startswith(b"\x89PNG") else "jpeg"
    return _make("sensor_msgs/msg/CompressedImage", header, kind, np.frombuffer(file, np.uint8))


def _raw(header: Any, value: NDArray[Any]) -> Any:
    value = value[..., 0] if value.shape[2:] == (1,) else value
    encoding = _DEPTH_ENCODINGS.get(value.dtype.name) if value.ndim == 2 else None
    if value.dtype == np.uint8 and value.shape[2:] == (3,):
        encoding = "rgb8"
    if encoding is not None:
        data = np.frombuffer(value.tobytes(), np.uint8)
        size = (*value.shape[:2], encoding, 0, len(data) // len(value))
        return _make("sensor_msgs/msg/Image", header, *size, data)
    sizes = [(n, int(np.prod(value.shape[axis:]))) for axis, n in enumerate(value.shape)]
    axes = [_make("std_msgs/msg/MultiArrayDimension", "", *size) for size in sizes]
    layout = _make("std_msgs/msg/MultiArrayLayout", axes, 0)
    return _make("std_msgs/msg/Float64MultiArray", layout, value.astype(np.float64).reshape(-1))


def _make(type_name: str, *fields: Any) -> Any:
    return standard_types().types[type_name](*fields)
