"""Fills an episode's folder and seals it, for the recorder, for recovery and for imports."""

import dataclasses
import datetime
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from robot_cl.core import JOINTS, InputError, Spec
from robot_cl.store import arrays
from robot_cl.store.arrays import METADATA, ArrayWriter, group_metadata
from robot_cl.store.episode import Labels, Origin, usable_steps
from robot_cl.store.files import checksum, stamped, sync_tree
from robot_cl.store.layout import Layout, sensor_path
from robot_cl.store.video import Codec, Encoder, Packet

MAX_LOSSLESS_PIXELS = 128 * 128
"""Up to this size, a policy sees an image pixel for pixel, so video must not blur its colours."""


def header(spec: Spec, labels: Labels, origin: Origin) -> dict[str, Any]:
    """Returns the attributes that are known when an episode begins."""
    return {
        "spec": spec.to_json(),
        "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="microseconds"),
        "interrupted": False,
        "origin": dataclasses.asdict(origin),
        "labels": dataclasses.asdict(labels),
    }


class EpisodeBuilder:
    """Appends to an episode's arrays.

    Args:
        codecs: The codec of each camera that arrives as packets, not as images.
        lossless: Whether to keep even large images exactly.
    """

    def __init__(
        self,
        folder: Path,
        spec: Spec,
        codecs: Mapping[str, Codec] | None = None,
        lossless: bool = False,
    ) -> None:
        self._folder = folder
        self._arrays: dict[str, ArrayWriter] = {}
        self._encoders: dict[str, Encoder] = {}
        self._paths = {name: sensor_path(name) for name in spec.sensor_names}
        self._groups: dict[str, dict[str, Any]] = {
            "steps": {"sensors": list(spec.sensor_names)},
            "sensors": {},
        }
        self._declare(JOINTS, (len(spec.joints),), np.float64)
        for camera in spec.cameras:
            codec = (codecs or {}).get(camera.name)
            if codec is None and not lossless and is_large(camera.height, camera.width):
                self._encoders[camera.name] = Encoder(camera.height, camera.width, spec.rate_hz)
                codec = Encoder.codec
            self._declare(camera.name, (camera.height, camera.width, 3), np.uint8, codec)
        for signal in spec.signals:
            self._declare(signal.name, signal.shape, signal.dtype)
        self._shapes = spec.sensor_shapes

    def add_steps(self, name: str, rows: ArrayLike, dtype: DTypeLike) -> None:
        """Extends the array `steps/<name>`."""
        rows, path = np.asarray(rows, dtype), f"steps/{name}"
        if path not in self._arrays:
            self._create(path, rows.shape[1:], dtype)
        self._arrays[path].extend(rows)

    def add_lines(self, log: str, lines: Sequence[Sequence[Any]]) -> None:
        """Extends an array of JSON lines."""
        if log not in self._arrays:
            self._create(log, (), np.uint8)
        text = "".join(json.dumps(line) + "\n" for line in lines)
        self._arrays[log].extend(np.frombuffer(text.encode(), np.uint8))

    def add_values(self, sensor: str, rows: ArrayLike) -> None:
        rows = np.asarray(rows)
        if rows.shape[1:] != self._shapes[sensor]:
            raise InputError(
                f"The spec gives {sensor} the shape {self._shapes[sensor]}, but a reading has "
                f"{rows.shape[1:]}."
            )
        if sensor in self._encoders:
            for image in rows:
                self.add_packet(sensor, self._encoders[sensor].encode(np.asarray(image, np.uint8)))
        else:
            self._arrays[f"{self._paths[sensor]}/values"].extend(rows)

    def add_packet(self, sensor: str, packet: Packet) -> None:
        packets = self._arrays[f"{self._paths[sensor]}/packets"]
        row = (packets.rows, len(packet.data), checksum(packet.data), packet.frame, packet.key)
        packets.extend(np.frombuffer(packet.data, np.uint8))
        self._arrays[f"{self._paths[sensor]}/index"].extend([row])

    def add_times(self, sensor: str, times: ArrayLike) -> int:
        """Adds capture times, one for each reading, and returns the last one's row."""
        writer = self._arrays[f"{self._paths[sensor]}/time"]
        writer.extend(times)
        return writer.rows - 1

    def flush(self) -> Layout:
        """Hands all that was added to the operating system, and describes it."""
        for writer in self._arrays.values():
            writer.flush()
        return Layout(self._groups, {path: writer.flushed for path, writer in self._arrays.items()})

    def _declare(
        self, sensor: str, shape: tuple[int, ...], dtype: DTypeLike, codec: Codec | None = None
    ) -> None:
        path = self._paths[sensor]
        self._create(f"{path}/time", (), np.float64)
        if codec is None:
            self._groups[path] = {"name": sensor, "encoding": "raw"}
            self._create(f"{path}/values", shape, dtype)
        else:
            self._groups[path] = {"name": sensor, "encoding": "video", "codec": codec.to_json()}
            self._create(f"{path}/packets", (), np.uint8)
            self._create(f"{path}/index", (5,), np.int64)

    def _create(self, path: str, row_shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self._arrays[path] = ArrayWriter(self._folder / path, row_shape, dtype)


def is_large(height: int, width: int) -> bool:
    return height * width > MAX_LOSSLESS_PIXELS


def seal(folder: Path, layout: Layout, attributes: Mapping[str, Any]) -> None:
    """Makes a folder the synced zarr group that `layout` describes. Safe to repeat."""
    for path, array in layout.arrays.items():
        arrays.finish(folder / path, array)
    layout.write_metadata(folder)

    def read(path: str) -> Any:
        return arrays.read(folder / path, layout.arrays[path])

    kinds = [kind for kind in ("target", "executed") if f"steps/{kind}" in layout.arrays]
    counts = {
        "steps": layout.arrays["steps/time"].rows,
        "usable": {kind: len(usable_steps(read, kind)) for kind in kinds},
    }
    fields = stamped({**attributes, **counts, "layout": layout.to_json()})
    (folder / METADATA).write_text(json.dumps(group_metadata(fields)))
    sync_tree(folder)
