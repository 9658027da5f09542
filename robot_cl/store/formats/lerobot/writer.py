"""Writes LeRobot v3.0."""

import itertools
import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from robot_cl.core import JOINTS, Actor, Image, Spec
from robot_cl.store import Episode
from robot_cl.store.episode import Rows
from robot_cl.store.files import write_record
from robot_cl.store.formats.exporting import Clip, Warn, columns_of, commands, labels_of, still
from robot_cl.store.formats.import_history import about_of
from robot_cl.store.formats.lerobot.meta import SIDECAR
from robot_cl.store.formats.lerobot.reader import ACTION, INTERVENTION, STATE
from robot_cl.store.formats.lerobot.stats import Stats, combined, stats_of
from robot_cl.store.formats.mp4 import WRITABLE, write_mp4
from robot_cl.store.layout import FRAME, KEY, sensor_path
from robot_cl.store.video import Encoder, decode_still, to_rgb

_STILL_SHAPE = re.compile(rb"IHDR.{10}|\xff[\xc0-\xc2].{8}", re.DOTALL)
"""Where a PNG or a JPEG gives its size and its channels."""
_FILES_A_CHUNK = 1000
_DATA_FILE_MB = 100
_DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
_MAX_SIGNAL_VALUES = 1024
_SAMPLED_ROWS = 200_000
_SAMPLED_FRAMES, _SAMPLED_PIXELS = 8, 2048
_IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def write_lerobot(
    folder: Path, clips: Sequence[Clip], spec: Spec, warn: Warn, advance: Callable[[], object]
) -> None:
    by_episode = [[*some] for _, some in itertools.groupby(clips, lambda clip: clip.episode.id)]
    writer = _Writer(folder, [some[0].episode for some in by_episode], spec, warn)
    try:
        for number, some in enumerate(by_episode):
            writer.add(some, number)
            advance()
    finally:
        writer.close_data_file()
    writer.write_meta()


class _Writer:
    def __init__(self, folder: Path, episodes: Sequence[Episode], spec: Spec, warn: Warn) -> None:
        self._folder, self._episodes, self._spec, self._warn = folder, episodes, spec, warn
        self._fps = int(spec.rate_hz) if spec.rate_hz == int(spec.rate_hz) else spec.rate_hz
        self._stride = -(-sum(episode.steps for episode in episodes) // _SAMPLED_ROWS)
        self._tasks = {
            t: n for n, t in enumerate(dict.fromkeys(e.labels.instruction for e in episodes))
        }
        self._features: dict[str, dict[str, Any]] = {}
        self._cameras = {name: self._declare_camera(name) for name in spec.camera_names}
        self._signals: dict[str, str] = {}
        self._declare_numbers()
        self._labels: list[dict[str, Any]] = []
        self._rows: list[dict[str, Any]] = []
        self._stats: dict[str, list[Stats]] = defaultdict(list)
        self._samples: dict[str, list[NDArray[Any]]] = defaultdict(list)
        self._data_file: pq.ParquetWriter | None = None
        self._files, self._file_bytes, self._steps = 0, 0, 0

    def add(self, clips: Sequence[Clip], file: int) -> None:
        """Writes one episode's clips, which share its videos."""
        episode = clips[0].episode
        values = self._numbers(episode)
        if INTERVENTION in self._features:
            values[INTERVENTION] = episode.read("steps/actor") == Actor.TEACHER
        leads = {
            key: self._write_video(episode, name, key, file)
            for name, key in self._cameras.items()
            if self._features[key]["dtype"] == "video"
        }
        for clip in clips:
            videos: dict[str, Any] = {}
            for key, lead in leads.items():
                first, stop = ((lead + int(at)) / self._fps for at in clip.steps[[0, -1]] + [0, 1])
                place = _place(file) | {"from_timestamp": first, "to_timestamp": stop}
                videos |= {f"videos/{key}/{field}": value for field, value in place.items()}
            self._add_clip(clip, {key: each[clip.steps] for key, each in values.items()}, videos)

    def _add_clip(
        self, clip: Clip, values: dict[str, NDArray[Any]], videos: dict[str, Any]
    ) -> None:
        episode, number, steps = clip.episode, len(self._rows), np.arange(len(clip.steps))
        row = {"episode_index": number, "tasks": [episode.labels.instruction], "length": len(steps)}
        row |= videos
        values |= {
            "timestamp": steps / self._fps,
            "frame_index": steps,
            "episode_index": np.full_like(steps, number),
            "index": self._steps + steps,
            "task_index": np.full_like(steps, self._tasks[episode.labels.instruction]),
        }
        columns = {}
        for key, array in values.items():
            array = array.astype(self._features[key]["dtype"]).reshape(len(steps), -1)
            columns[key] = pa.array(array.reshape(-1))
            if array.shape[1] > 1:
                columns[key] = pa.FixedSizeListArray.from_arrays(columns[key], array.shape[1])
            row |= self._describe(key, array, array[:: self._stride], len(steps))
        for name, key in self._cameras.items():
            if self._features[key]["dtype"] == "image":
                files = _files(episode, name, clip.steps)
                columns[key] = pa.array(({"bytes": data} for data in files), _IMAGE)
            pixels = _pixels(episode, name, clip.steps)
            row |= self._describe(key, pixels, pixels[:: len(self._episodes)], len(steps))
        row |= {f"data/{key}": n for key, n in self._write_rows(pa.table(columns)).items()}
        row |= {"dataset_from_index": self._steps, "dataset_to_index": self._steps + len(steps)}
        self._rows.append(row | {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0})
        self._labels.append(labels_of(clip, steps))
        self._steps += len(steps)

    def close_data_file(self) -> None:
        if self._data_file is not None:
            self._data_file.close()
            self._data_file, self._files, self._file_bytes = None, self._files + 1, 0

    def write_meta(self) -> None:
        episodes_file = self._new_file("meta/episodes/chunk-000/file-000.parquet")
        pq.write_table(pa.Table.from_pylist(self._rows), episodes_file)
        tasks = pd.Index(list(self._tasks), name="task")
        pd.DataFrame({"task_index": range(len(tasks))}, tasks).to_parquet(
            self._folder / "meta/tasks.parquet"
        )
        stats = {
            key: combined(parts, np.concatenate(self._samples[key]))
            for key, parts in self._stats.items()
        }
        has_video = any(feature["dtype"] == "video" for feature in self._features.values())
        origin = self._episodes[0].origin
        info = {
            "codebase_version": "v3.0",
            "robot_type": origin.robot or about_of(self._episodes[0]).get("robot_type"),
            "total_episodes": len(self._rows),
            "total_frames": self._steps,
            "total_tasks": len(self._tasks),
            "chunks_size": _FILES_A_CHUNK,
            "data_files_size_in_mb": _DATA_FILE_MB,
            "video_files_size_in_mb": 200,
            "fps": self._fps,
            "splits": {"train": f"0:{len(self._rows)}"},
            "data_path": _DATA_PATH,
            "video_path": _VIDEO_PATH if has_video else None,
            "features": self._features,
        }
        for name, content in (("stats", stats), ("info", info)):
            text = json.dumps(content, indent=1, default=np.ndarray.tolist)
            (self._folder / f"meta/{name}.json").write_text(text)
        sidecar = {
            "spec": self._spec.to_json(),
            "cameras": self._cameras,
            "signals": self._signals,
            "episodes": self._labels,
        }
        write_record(self._folder / SIDECAR, sidecar)

    def _declare_camera(self, name: str) -> str:
        """Images that were stored exactly or as files stay so. Video stays video."""
        key = self._free_key(f"observation.images.{name}")
        height, width, _ = shape = self._spec.sensor_shapes[name]
        codecs = [codec for e in self._episodes if (codec := e.codec(name)) and not codec.still]
        self._features[key] = {
            "dtype": "video" if codecs and height % 2 == width % 2 == 0 else "image",
            "shape": list(shape),
            "names": ["height", "width", "channels"],
        }
        if self._features[key]["dtype"] == "video":
            self._features[key]["info"] = {
                "video.height": height,
                "video.width": width,
                "video.codec": codecs[0].name if codecs[0].name in WRITABLE else "h264",
                "video.pix_fmt": "yuv420p",
                "video.fps": self._fps,
                "video.channels": 3,
                "is_depth_map": False,
                "has_audio": False,
            }
        return key

    def _declare_numbers(self) -> None:
        """Joints and actions are float32, as LeRobot expects, unless that would round them."""

        def declare(key: str, dtype: str, width: int, names: Sequence[str] = ()) -> None:
            self._features[key] = {"dtype": dtype, "shape": [width], "names": list(names) or None}

        rounded = {
            key
            for episode in self._episodes
            for key, values in self._numbers(episode, quietly=True).items()
            if not np.array_equal(values, values.astype(np.float32), equal_nan=True)
        }
        for key, names in ((STATE, self._spec.joint_names), (ACTION, self._spec.action_names)):
            if names:
                declare(key, "float64" if key in rounded else "float32", len(names), names)
        declare("timestamp", "float32", 1)
        for key in ("frame_index", "episode_index", "index", "task_index"):
            declare(key, "int64", 1)
        for signal in self._spec.signals:
            if not 0 < (width := math.prod(signal.shape)) <= _MAX_SIGNAL_VALUES:
                self._warn(f"Left out the signal {signal.name}. format=mcap keeps it.")
                continue
            plain = "." in signal.name and "/" not in signal.name
            key = self._free_key(signal.name if plain else f"signals.{signal.name}")
            self._signals[signal.name] = key
            declare(key, signal.dtype, width, signal.names if width > 1 else ())
        if any(episode.origin.kind != "demonstration" for episode in self._episodes):
            declare(INTERVENTION, "bool", 1)  # As LeRobot's own DAgger marks who drove.

    def _free_key(self, wanted: str) -> str:
        key = re.sub(r"[^\w.-]+", "_", wanted.replace("./", "."))
        return self._free_key(f"{key}_") if key in self._features else key

    def _numbers(self, episode: Episode, quietly: bool = False) -> dict[str, NDArray[Any]]:
        values = {key: episode.seen(name) for name, key in self._signals.items()}
        if self._spec.joints:
            values[STATE] = episode.seen(JOINTS)[:, columns_of(episode, self._spec)]
        if self._spec.action is not None:
            values[ACTION] = _filled(
                episode, self._spec, values.get(STATE), None if quietly else self._warn
            )
        return values

    def _describe(
        self, key: str, values: NDArray[Any], sample: NDArray[Any], steps: int
    ) -> dict[str, Any]:
        self._stats[key].append(stats := stats_of(values, steps))
        self._samples[key].append(sample.copy())
        return {f"stats/{key}/{name}": value.tolist() for name, value in stats.items()}

    def _write_rows(self, table: pa.Table) -> dict[str, int]:
        if self._file_bytes > _DATA_FILE_MB << 20:
            self.close_data_file()
        place = _place(self._files)
        if self._data_file is None:
            path = self._new_file(_DATA_PATH.format(**place))
            self._data_file = pq.ParquetWriter(path, table.schema)
        self._data_file.write_table(table)
        self._file_bytes += table.nbytes
        return place

    def _write_video(self, episode: Episode, name: str, key: str, number: int) -> int:
        """Gives each episode a file of its own, and returns the frames before its first step."""
        path = self._new_file(_VIDEO_PATH.format(video_key=key, **_place(number)))
        codec, shape, lead = episode.codec(name), self._spec.sensor_shapes[name], 0
        if codec is not None and (frames := _copyable_frames(episode, name)) is not None:
            lead = -int(frames.min())
            delay = int((np.arange(len(frames)) - frames - lead).max())
            write_mp4(path, codec, shape, self._fps, episode.packets(name), -lead, delay)
        else:
            self._warn(f"The video of {name} is encoded anew, with one frame for each step.")
            encoder = Encoder(shape[0], shape[1], self._fps)
            packets = map(encoder.encode, _frames(episode, name))
            write_mp4(path, encoder.codec, shape, self._fps, packets)
        return lead

    def _new_file(self, name: str) -> Path:
        (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        return self._folder / name


def _place(number: int) -> dict[str, int]:
    return dict(zip(("chunk_index", "file_index"), divmod(number, _FILES_A_CHUNK), strict=True))


def _copyable_frames(episode: Episode, camera: str) -> NDArray[Any] | None:
    """Returns each packet's frame, if LeRobot can seek in this video just as it is stored."""
    if (codec := episode.codec(camera)) is None or codec.name not in WRITABLE:
        return None
    if codec.channels != "rgb":
        return None
    frames, keys = episode.read(f"{sensor_path(camera)}/index")[:, [FRAME, KEY]].T
    one_a_step = np.array_equal(episode.rows_seen(camera), np.arange(episode.steps))
    unbroken = np.ptp(frames) + 1 == len(frames)
    closed = (frames >= np.maximum.accumulate(np.where(keys, frames, frames[0]))).all()
    return frames if one_a_step and unbroken and closed else None


def _frames(episode: Episode, camera: str, steps: Rows | slice = slice(None)) -> Iterator[Image]:
    """Yields what the camera showed at each step."""
    for piece in episode.readings(camera, np.maximum.accumulate(episode.rows_seen(camera))[steps]):
        yield from piece


def _files(episode: Episode, camera: str, steps: Rows) -> Iterator[bytes]:
    """Yields image files of the declared shape. LeRobot would load a grey one with one channel."""
    if not ((codec := episode.codec(camera)) and codec.still and codec.channels == "rgb"):
        yield from (still(image, ".png") for image in _frames(episode, camera, steps))
        return
    files = [packet.data for packet in episode.packets(camera)]
    height, width, _ = shape = episode.spec.sensor_shapes[camera]
    fitting = set[bytes]()  # Decoding takes far longer than copying, so equal headers are trusted.
    for data in (files[row] for row in episode.rows_seen(camera)[steps]):
        header = data[: found.end()] if (found := _STILL_SHAPE.search(data)) else data
        if header not in fitting:
            frame = decode_still(data)
            if (frame.height, frame.width, len(frame.format.components)) != shape:
                yield still(to_rgb(frame, codec, height, width), ".png")
                continue
            fitting.add(header)
        yield data


def _pixels(episode: Episode, camera: str, steps: Rows) -> NDArray[Any]:
    """Returns a sample of pixels from 0 to 1, each of the shape (3, 1, 1) that LeRobot expects."""
    steps = np.unique(np.linspace(steps[0], steps[-1], _SAMPLED_FRAMES).astype(np.intp))
    pixels = episode.seen(camera, steps).reshape(-1, 3, 1, 1)
    return np.asarray(
        pixels[np.random.default_rng(0).integers(len(pixels), size=_SAMPLED_PIXELS)] / 255
    )


def _filled(
    episode: Episode, spec: Spec, joints: NDArray[Any] | None, warn: Warn | None
) -> NDArray[Any]:
    """LeRobot needs an action at every step, so a hold becomes the action that means "stay"."""
    assert spec.action is not None
    actions: NDArray[Any] = commands(episode, spec)
    known = np.asarray(np.isfinite(actions).all(axis=1))
    if known.all():
        return actions
    if warn is not None:
        warn("Steps without an action got the one that keeps the robot where it was.")
    if spec.action.mode == "relative" or not known.any():
        return np.asarray(np.where(known[:, None], actions, 0))
    first = int(known.argmax())
    actions[:] = actions[np.maximum.accumulate(np.where(known, np.arange(len(known)), first))]
    if joints is not None and spec.action_names == spec.joint_names:
        actions[:first] = joints[:first]
    return actions
