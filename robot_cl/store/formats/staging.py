"""Writes an aligned episode into a folder, and recognises one that was imported before."""

import hashlib
import json
import shutil
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from robot_cl.core import Hold
from robot_cl.store import video
from robot_cl.store.builder import EpisodeBuilder, header, seal
from robot_cl.store.episode import Labels, Origin, read_layout
from robot_cl.store.files import DamagedError, sync_tree
from robot_cl.store.formats.alignment import Aligned, Readings
from robot_cl.store.formats.mapping import SourceMapping
from robot_cl.store.formats.recording import Arrays, Numbers, Recording, UnreadableError, Video

_WALL_CLOCK_S = 1e9


def digests(recording: Recording) -> dict[str, str]:
    """Returns what recognises a recording again: its whole `content`, and the parts that it has.

    If a reader gives no checksum of a stream's images, only the middle image is hashed.
    """
    numbers: list[object] = []
    images: list[object] = []
    own = {name: s for name, s in recording.streams.items() if name not in recording.derived}
    for name, stream in sorted(own.items()):
        if isinstance(stream, Numbers):
            numbers += [name, stream.values, stream.times]
            continue
        images += [name, stream.count, stream.times, stream.digest]
        if stream.digest is None:
            middle = stream.read(stream.count // 2, stream.count // 2 + 1)
            images += [x.data if isinstance(x, video.Packet) else x for x in middle]
    streams = own.values()
    logged = [s.times[0] for s in streams if s.times is not None and recording.steps is None]
    # Only the wall clock tells bags apart. Simulated time starts anew for each.
    start: list[object] = [min(logged)] if logged and min(logged) > _WALL_CLOCK_S else []
    parts = {"numbers": numbers, "images": images, "start": start}
    return {
        "content": _digest([*numbers, *images, recording.labels.get("instruction")]),
        "readings": str(sum(stream.count for stream in streams)),
        **{key: _digest(part) for key, part in parts.items() if part},
    }


def episode_id(episode: Aligned, content: str, mapping: SourceMapping) -> str:
    """Returns an id that is the same in any workspace for one recording, read the same way."""
    parts: list[object] = [
        content,
        mapping.lossless,
        episode.spec.to_json(),
        episode.times,
        episode.actions,
    ]
    for readings in episode.sensors.values():
        parts += [readings.start, readings.seen]
        parts += [readings.stream.values[:100]] if isinstance(readings.stream, Numbers) else []
    if episode.camera_places != [*range(len(episode.camera_places))]:
        parts.append(episode.camera_places)  # Only then, so that the usual reading keeps its id.
    if mapping.kind is not None:
        parts.append(mapping.kind)
    if episode.recoloured:
        parts.append({"recoloured": episode.recoloured})
    return f"import-{_digest(parts)}"


def is_staged(folder: Path) -> bool:
    """Whether an interrupted import left this episode whole."""
    try:
        (layout := read_layout(folder)).verify(folder)
    except DamagedError:
        return False
    sync_tree(folder)
    return not layout.wrong_metadata(folder)


def stage(folder: Path, episode: Aligned, labels: Labels, origin: Origin, lossless: bool) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    streams = {name: readings.stream for name, readings in episode.sensors.items()}
    codecs = {name: stream.codec for name, stream in streams.items() if isinstance(stream, Video)}
    builder = EpisodeBuilder(folder, episode.spec, codecs, lossless)
    for name, readings in episode.sensors.items():
        _add_readings(builder, name, readings)
    steps, taught = len(episode.times), episode.driving.imitated
    builder.add_steps("time", episode.times, np.float64)
    builder.add_steps("reading", np.transpose([r.seen for r in episode.sensors.values()]), np.int32)
    builder.add_steps("actor", episode.driving.actors, np.uint8)
    builder.add_steps("hold", np.full(steps, Hold.NONE), np.uint8)
    if episode.spec.action is not None and episode.actions is not None:
        target = np.where((episode.fresh & taught)[:, None], episode.actions, np.nan)
        builder.add_steps("proposed", np.full_like(episode.actions, np.nan), np.float64)
        builder.add_steps("executed", episode.actions, np.float64)
        builder.add_steps("target", target, np.float64)
    interrupted = {"interrupted": bool(episode.labels.get("interrupted"))}
    seal(folder, builder.flush(), header(episode.spec, labels, origin) | interrupted)


def _add_readings(builder: EpisodeBuilder, name: str, readings: Readings) -> None:
    stream, count = readings.stream, 0
    builder.add_times(name, readings.times)
    if isinstance(stream, Numbers):
        builder.add_values(name, readings.values)
        return
    if isinstance(stream, Arrays):
        for value in stream.read(readings.start, readings.stop):
            builder.add_values(name, value[None])
            count += 1
    else:
        for packet in stream.read(readings.start, readings.stop):
            builder.add_packet(name, packet)
            count += 0 <= packet.frame < len(readings.times)
    if count != len(readings.times):
        raise UnreadableError(f"Only {count} of the {len(readings.times)} readings of {name} came.")


def _digest(parts: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            part = part.tobytes()
        data = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode()
        digest.update(len(data).to_bytes(8, "little") + data)
    return digest.hexdigest()[:16]
