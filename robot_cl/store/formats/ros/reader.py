"""Reads bags. Each is one recording, whose streams are its topics."""

import contextlib
import functools
import itertools
import logging
import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from robot_cl.core import InputError
from robot_cl.store.formats.recording import Recording, Source, UnreadableError
from robot_cl.store.formats.ros import conventions, storage
from robot_cl.store.formats.ros.collectors import (
    STEP_TOPIC,
    Collector,
    Images,
    Markers,
    collector_for,
)
from robot_cl.store.formats.ros.decoding import decode, type_name
from robot_cl.store.formats.ros.storage import Lost, Message

_PART = re.compile(r"(.*)_\d+\.(mcap|db3)(\.zstd)?")
_MAX_METADATA_BYTES = 16 << 20
_PROGRESS_S = 5
_log = logging.getLogger(__name__)


def open_bags(root: Path, files: Sequence[Path]) -> Source:
    """Opens bag files, and joins the parts NAME/NAME_0, NAME/NAME_1, ... that rosbag2 makes."""
    bags: dict[Path, list[Path]] = {}
    for file in files:
        named_so = (part := _PART.fullmatch(file.name)) and part[1] == file.parent.name
        whole = file != root and (named_so or (file.parent / "metadata.yaml").exists())
        if file.suffix != ".zstd" or file.with_suffix("") not in files:
            bags.setdefault(file.parent if whole else file, []).append(file)
    loaders = {}
    for bag, parts in bags.items():
        name = bag.name if bag == root else bag.relative_to(root).as_posix()
        loaders[name] = functools.partial(_load, name, bag, parts)
    return Source("rosbag", loaders, conventions.propose)


@dataclass
class _Seen:
    """What has come on one topic."""

    type: str
    collector: Collector | None
    count: int = 0
    problems: Counter[str] = field(default_factory=Counter)


def _load(name: str, bag: Path, parts: Sequence[Path]) -> Recording:
    recording, losses = Recording(name), list[str]()
    topics, step_times = _scan(parts, losses.append)
    texts: dict[str, list[str]] = {}
    for topic, seen in topics.items():
        if seen.collector is not None and seen.problems.total() < seen.count:
            recording.streams |= seen.collector.streams(topic, _Rereader(parts))
            seen.problems += seen.collector.left_out
            if isinstance(seen.collector, Markers):
                recording.markers[topic] = seen.collector.markers(topic)
                if isinstance(seen.collector.said[0], str):
                    texts[topic] = seen.collector.said
    for topic, seen in topics.items():
        _tell_problems(recording, topic, seen)
    total = sum(seen.count for seen in topics.values())
    if (listed := _listed_messages(bag)) is not None and listed > total:
        losses.append(f"metadata.yaml lists {listed} messages")
    if losses:
        causes = ", and ".join(dict.fromkeys(losses))
        recording.warnings.append(f"Part of it is lost: {causes}. {total} messages were salvaged.")

    recording.types = {topic: seen.type for topic, seen in topics.items()}
    conventions.interpret(recording, texts, step_times)
    if not conventions.has_robot_data(recording):
        listing = ", ".join(f"{t} ({s.count} of {s.type})" for t, s in list(topics.items())[:20])
        raise UnreadableError(
            f"It has no joint states or images that can be read. Its topics: {listing or 'none'}. "
            + " ".join([*recording.unwritten.values(), *recording.warnings][:3])
        )
    return recording


def _tell_problems(recording: Recording, topic: str, seen: _Seen) -> None:
    """Warns of what was left out. A camera that is lost altogether needs a mapping's consent."""
    if isinstance(seen.collector, Images) and conventions.is_spare(recording, topic, seen.count):
        return
    problem = max(seen.problems, key=seen.problems.__getitem__, default=None)
    is_camera = isinstance(seen.collector, Images) and not seen.collector.is_signal
    if is_camera and conventions.lacks_camera(recording, topic):
        recording.absent_cameras.append(topic)
        recording.unwritten[topic] = f"Cannot read the camera {topic}: {problem or 'no frames'}."
    elif problem not in (None, "it holds no numbers"):
        failed = seen.problems.total()
        some = topic if failed == seen.count else f"{failed} of {seen.count} messages of {topic}"
        recording.warnings.append(f"Left out {some}: {problem}.")


def _scan(parts: Sequence[Path], lost: Lost) -> tuple[dict[str, _Seen], list[float]]:
    topics: dict[str, _Seen] = {}
    step_times, told = [], time.monotonic()
    for place, (topic, logged_ns, data) in enumerate(_messages(parts, lost)):
        if time.monotonic() - told > _PROGRESS_S:
            told = time.monotonic()
            _log.info("Read %s messages of this bag.", f"{place:,}")
        if (seen := topics.get(topic.name)) is None:
            seen = topics[topic.name] = _Seen(type_name(topic), collector_for(type_name(topic)))
        seen.count += 1
        if topic.name == STEP_TOPIC:
            step_times.append(logged_ns / 1e9)
        elif seen.collector is not None:
            try:
                seen.collector.add(decode(topic, data), logged_ns / 1e9, place, data)
            except InputError as error:
                seen.problems[str(error).rstrip(".")] += 1
    return topics, step_times


def _messages(parts: Sequence[Path], lost: Lost) -> Iterator[Message]:
    for part in parts:
        try:
            yield from storage.messages(part, lost)
        except UnreadableError as error:
            if len(parts) == 1:
                raise
            lost(str(error).rstrip("."))


class _Rereader:
    """Fetches messages by their place. It is quick while that only ascends."""

    def __init__(self, parts: Sequence[Path]) -> None:
        self._parts = parts
        self._messages: Iterator[Message] = iter(())
        self._place, self._last = -1, None

    def __call__(self, place: int) -> Any:
        if self._last is None or place < self._place:
            self._messages, self._place = _messages(self._parts, lambda _: None), -1
        if place != self._place:
            found = next(itertools.islice(self._messages, place - self._place - 1, None), None)
            if found is None:
                raise UnreadableError("It changed while it was being read.")
            self._place, self._last = place, decode(found.topic, found.data)
        return self._last


def _listed_messages(bag: Path) -> int | None:
    with contextlib.suppress(
        OSError, yaml.YAMLError, LookupError, TypeError, ValueError, RecursionError
    ):
        if (path := bag / "metadata.yaml").stat().st_size < _MAX_METADATA_BYTES:
            about = yaml.safe_load(path.read_bytes())["rosbag2_bagfile_information"]
            return int(about["message_count"])
    return None
