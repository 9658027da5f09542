"""Turns a message's bytes into an object, by the definition that its bag carries."""

import functools
import re
from collections.abc import Callable
from typing import Any

from rosbags.typesys import Stores, get_types_from_idl, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from robot_cl.store.formats.recording import UnreadableError
from robot_cl.store.formats.ros.storage import Topic

_MAX_DEFINITION_CHARACTERS = 1 << 20
_CAMERA_TYPES = {
    "ffmpeg_image_transport_msgs/msg/FFMPEGPacket": "std_msgs/Header header, int32 width, "
    "int32 height, string encoding, uint64 pts, uint8 flags, bool is_bigendian, uint8[] data",
    **dict.fromkeys(
        ("foxglove_msgs/msg/CompressedVideo", "foxglove_msgs/msg/CompressedImage"),
        "builtin_interfaces/Time timestamp, string frame_id, uint8[] data, string format",
    ),
}
"""The fields of types that ROS 2 itself lacks, as Humble's SQLite bags carry no definitions."""


def type_name(topic: Topic) -> str:
    """Returns a type as ROS 2 spells it."""
    return topic.type.replace("/", "/msg/") if topic.type.count("/") == 1 else topic.type


def decode(topic: Topic, data: bytes) -> Any:
    if isinstance(decoder := _decoder(topic), str):
        raise UnreadableError(decoder)
    try:
        return decoder(data)
    except Exception as error:  # Generated code, on bytes that may be anything.
        raise UnreadableError(f"a message does not fit its type, {topic.type}") from error


@functools.lru_cache(maxsize=1024)
def _decoder(topic: Topic) -> Callable[[bytes], Any] | str:
    """Returns a topic's decoder, or the reason why it has none, so that both are cached."""
    if topic.encoding not in ("cdr", "ros1"):
        return f"its messages are {topic.encoding or 'raw bytes'}, not ROS messages"
    name = type_name(topic)
    try:
        store = _typestore(name, topic.definition, topic.encoding)
        definition = store.get_msgdef(name)
    except Exception:  # The parser of rosbags raises errors of many types.
        return f"the bag lacks a usable definition of {topic.type}"
    if topic.encoding == "cdr":
        return lambda data: store.deserialize_cdr(data, name)
    # Unlike the store's own method, this allows trailing bytes, as RealSense's recorder adds.
    return lambda data: definition.deserialize_ros1(memoryview(data), 0, definition.cls, store)[0]


@functools.lru_cache(maxsize=256)
def _typestore(name: str, definition: str, encoding: str) -> Typestore:
    if not definition.strip() or len(definition) > _MAX_DEFINITION_CHARACTERS:
        return standard_types(encoding)
    store = get_typestore(Stores.EMPTY)
    if re.search(r"^\s*module \w+ *\{", definition, re.MULTILINE):
        parts = re.split(r"^={80}\nIDL: .*\n", definition, flags=re.MULTILINE)
        types = {
            key: value
            for part in filter(str.strip, parts)
            for key, value in get_types_from_idl(part).items()
        }
    else:
        types = get_types_from_msg(definition, name)
    store.register({key: value for key, value in types.items() if key not in store.fielddefs})
    try:
        store.get_msgdef(name)
    except Exception:  # Some writers leave out the types that a definition refers to.
        standard = standard_types(encoding).fielddefs
        store.register(
            {key: value for key, value in standard.items() if key not in store.fielddefs}
        )
    return store


@functools.cache
def standard_types(encoding: str = "cdr") -> Typestore:
    if encoding != "cdr":
        return get_typestore(Stores.ROS1_NOETIC)
    store = get_typestore(Stores.ROS2_JAZZY)
    for name, fields in _CAMERA_TYPES.items():
        store.register(get_types_from_msg(fields.replace(", ", "\n"), name))
    return store
