"""Reads LeRobot v2.0, v2.1 and v3.0."""

import functools
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from robot_cl.core import Actor, Floats, InputError, Spec
from robot_cl.core.text import listed
from robot_cl.store.formats.driving import turns
from robot_cl.store.formats.exporting import as_exported, restore
from robot_cl.store.formats.guessing import guess
from robot_cl.store.formats.lerobot.meta import Meta, open_parquet
from robot_cl.store.formats.lerobot.videos import VideoPlaces
from robot_cl.store.formats.mp4 import Mp4, read_mp4
from robot_cl.store.formats.recording import (
    Arrays,
    Numbers,
    Proposed,
    Recording,
    Source,
    Stream,
    UnreadableError,
    numbers,
)
from robot_cl.store.formats.tensors import stills, tensor_stream

STATE, ACTION, INTERVENTION = "observation.state", "action", "intervention"
_BOOKKEEPING = ("timestamp", "frame_index", "episode_index", "index", "task_index")
_DEPTH_LEVELS = 4095
_MIN_TASK_STEPS = 3
"""Tasks that mostly last fewer steps are wordings of one task, drawn anew for each frame."""
_BY_A_POLICY = re.compile(r"(/|--)(eval|rollout)_[^/]*(/snapshots/[^/]+)?$")
"""LeRobot keeps these names for what a policy drove. The Hub's cache has them further up."""


def open_lerobot(root: Path) -> Source:
    meta = Meta(root)
    if not meta.episodes:
        raise InputError(" ".join([f"{root} has no readable episodes.", *meta.warnings[:3]]))
    if not any(root.glob("data/**/*.parquet")) and not any(root.glob("videos/**/*.mp4")):
        first = meta.data_file(next(iter(meta.episodes))).relative_to(root)
        raise InputError(
            f"{root} has only its meta folder. It describes {len(meta.episodes)} episodes, but "
            f"their data and videos are missing, from {first} on. Download the whole data set."
        )
    reader = _Reader(meta)
    loaders = {f"episode {n}": functools.partial(reader.load, n) for n in meta.episodes}
    return Source(f"lerobot {meta.version}", loaders, reader.propose, meta.warnings)


class _Reader:
    def __init__(self, meta: Meta) -> None:
        self._meta = meta
        self._spec = Spec.from_json(meta.sidecar["spec"]) if meta.sidecar else None
        self._last_read: tuple[object, pa.Table | None] = None, None
        # Thousands of episodes may share a file, whose footer grows with their number.
        self._indexed = functools.lru_cache(maxsize=1)(_indexed)
        self._places = functools.cache(functools.partial(VideoPlaces, meta))

    def load(self, episode: int) -> Recording:
        meta, row = self._meta, self._meta.episodes[episode]
        recording = Recording(f"episode {episode}", rate_hz=meta.info["fps"])
        said = row.get("tasks") or [""]
        recording.labels["instruction"] = str(said if isinstance(said, str) else said[0])
        recording.labels["robot_type"] = meta.info.get("robot_type")
        if episode in meta.removed:
            recording.labels["retired"] = True
        elif row and meta.is_misplaced(episode):
            recording.warnings.append("Its rows are in another file than meta says, and are taken.")
        try:
            self._add_table(recording, self._table(episode))
        except UnreadableError as error:
            recording.warnings.append(f"Its joints and actions are missing: {error}")
        if recording.steps and row.get("length", recording.steps) != recording.steps:
            recording.warnings.append(
                f"It has {recording.steps} rows, not {row['length']} as listed."
            )
        recording.steps = recording.steps or row.get("length")
        for key, feature in meta.features.items():
            try:
                if feature.get("dtype") == "video":
                    recording.streams[key] = self._video(recording, episode, key)
            except UnreadableError as error:
                recording.absent_cameras.append(key)
                recording.warnings.append(f"The camera {key} is missing: {error}")
        recording.steps = recording.steps or 0
        if self._spec is not None:
            restore(recording, self._spec, STATE, ACTION, meta.sidecar["signals"])
            exported = meta.sidecar["episodes"]
            if len(exported) == len(meta.episodes) > episode:  # Or some were since deleted.
                recording.labels |= exported[episode]
        if "turns" not in recording.labels:
            self._add_who_drove(recording)
        return recording

    def propose(self, recording: Recording) -> Proposed:
        if self._spec is None:
            return guess(recording)
        streams = self._meta.sidecar["cameras"] | self._meta.sidecar["signals"]
        return Proposed(as_exported(self._spec, STATE, ACTION, streams))

    def _add_who_drove(self, recording: Recording) -> None:
        # LeRobot's DAgger writes it, and an export passes it on as a signal.
        streams = recording.streams
        helped = streams.get(INTERVENTION, streams.get(f"signals.{INTERVENTION}"))
        if isinstance(helped, Numbers):
            taught = helped.values[:, 0] != 0
            actors = np.where(taught, Actor.TEACHER, Actor.POLICY)
            recording.labels["turns"] = turns(np.arange(len(taught)), actors, taught)
            if not taught.all():
                recording.warnings.append("Only its steps with an intervention are imitated.")
        elif "kind" not in recording.labels and _BY_A_POLICY.search(self._meta.root.as_posix()):
            recording.labels["kind"] = "rollout"
            recording.warnings.append(
                "By its name a policy drove, so it is a rollout unless a mapping has "
                "`kind: demonstration`."
            )

    def _table(self, episode: int) -> pa.Table:
        """Finds rows by episode_index, as the offsets in meta are often wrong after a merge."""
        path = self._meta.data_file(episode)
        try:
            if not self._meta.v3:
                return open_parquet(path).read()
            file, first, last = self._indexed(path)
            groups = np.flatnonzero((first <= episode) & (episode <= last)).tolist()
            if self._last_read[0] != (path, groups):
                self._last_read = (path, groups), file.read_row_groups(groups)
            table: pa.Table = self._last_read[1]
            table = table.filter(pc.field("episode_index") == episode)
        except (pa.ArrowException, OSError) as error:
            raise UnreadableError(f"{path} cannot be read ({error}).") from error
        if not table.num_rows:
            raise UnreadableError(f"{path} has no rows of it.")
        return table

    def _add_table(self, recording: Recording, table: pa.Table) -> None:
        if not table.num_rows:
            raise UnreadableError("Its data file has no rows.")
        if "frame_index" in table.column_names:
            table = table.take(np.argsort(_array(table["frame_index"]).reshape(-1), kind="stable"))
        recording.steps, left_out = table.num_rows, []
        for key in (name for name in table.column_names if name not in _BOOKKEEPING):
            try:
                if (stream := self._column(key, table[key])) is not None:
                    recording.streams[key] = stream
            except UnreadableError:
                left_out.append(key)
        if left_out:
            shown = listed(left_out, 3)
            recording.warnings.append(f"Left out what is neither numbers nor images: {shown}.")
        if "timestamp" in table.column_names:
            recording.step_times = _array(table["timestamp"]).reshape(-1).astype(float)
        # False does not mean a failure, as many data sets leave this column false throughout.
        success = recording.streams.get("next.success")
        done = np.zeros(table.num_rows, bool)
        if isinstance(success, Numbers):
            done = np.asarray(success.values.any(axis=1))
        if done.any():
            recording.labels["success"] = True
        if "task_index" in table.column_names:
            self._add_tasks(recording, _array(table["task_index"]).reshape(-1), done)

    def _add_tasks(self, recording: Recording, indices: NDArray[Any], done: NDArray[Any]) -> None:
        steps = [step for step, index in enumerate(indices.tolist()) if index == index]  # Not NaN.
        if not steps:
            return
        (commonest, _), *others = Counter(indices[steps].tolist()).most_common()
        if said := self._meta.tasks.get(commonest):
            recording.labels["instruction"] = said
        if not others:
            return
        recording.streams["task_index"] = numbers("task_index", indices)
        texts = [
            self._meta.tasks.get(index) or f"task {index}" for index in indices[steps].tolist()
        ]
        changes = {
            steps[at]: texts[at] for at in range(1, len(steps)) if texts[at] != texts[at - 1]
        }
        starts, stops = [0, *changes], [*changes, len(indices)]
        if len(changes) > 2 and np.median(np.subtract(stops, starts)) < _MIN_TASK_STEPS:
            recording.warnings.append("Its task changes at most steps. The commonest is taken.")
        elif changes:
            for start, stop, text in zip(starts, stops, [texts[0], *changes.values()], strict=True):
                success = True if done[start:stop].any() else None
                recording.tasks[start] = {"instruction": text, "success": success}

    def _column(self, key: str, column: pa.ChunkedArray) -> Stream | None:
        feature = self._meta.features.get(key, {})
        if feature.get("dtype") == "video":
            return None
        if pa.types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0:
            stream = stills(
                key, len(column), lambda n: (column[n].as_py() or {}).get("bytes") or b""
            )
            unit = (feature.get("info") or {}).get("depth_unit")
            return replace(stream, unit=unit) if unit and isinstance(stream, Arrays) else stream
        values = _array(column)
        if (found := tensor_stream(key, values, 0, len(values))) is None:
            raise UnreadableError(key)
        if not isinstance(found, Numbers):
            return found
        return numbers(key, found.values, _names(feature.get("names")))

    def _video(self, recording: Recording, episode: int, key: str) -> Stream:
        meta, fps = self._meta, self._meta.info["fps"]
        if meta.v3:
            place = self._places(key).of(episode)
            mp4 = read_mp4(place.path)
            span_s = np.array([place.start_s, place.end_s])
            first, stop = mp4.times.searchsorted(span_s - 0.25 / fps).tolist()
            if first >= stop:
                raise UnreadableError(
                    f"meta places it at {place.start_s:.2f} s in {place.path}, which ends at "
                    f"{mp4.times[-1]:.2f} s."
                )
            if meta.episodes[episode] and self._places(key).is_corrected(episode):
                recording.warnings.append(
                    f"meta does not say rightly where its frames of {key} are, so the files decide."
                )
        else:
            mp4 = read_mp4(meta.video_file(episode, key))
            first, stop = 0, len(mp4.times)
        steps = recording.steps = recording.steps or stop - first
        times = mp4.times[first:stop] - mp4.times[first]
        feature = meta.features[key]
        about = (feature.get("video_info") or {}) | (feature.get("info") or {})
        is_depth = about.get("is_depth_map") or about.get("video.is_depth_map")
        stream = _depth(mp4, first, stop, about) if is_depth else mp4.clip(first, stop - first)
        differs_in_count = len(times) > 1 and abs(len(times) - steps) > 1
        if differs_in_count and abs(np.diff(times).mean() * fps - 1) > 0.02:  # It has its own rate.
            start = 0 if recording.step_times is None else recording.step_times[0]
            return replace(stream, times=start + times - 1e-4)
        return stream


def _depth(mp4: Mp4, first: int, stop: int, about: dict[str, Any]) -> Stream:
    """Undoes LeRobot's quantisation of metres into 12 bits."""
    if next(mp4.decode([first])).format.name != "gray12le":
        return mp4.clip(first, stop - first)  # A picture of depth, with no stated scale.
    near, far = about.get("video.depth_min", 0.01), about.get("video.depth_max", 10.0)
    shift, levels = about.get("video.shift", 3.5), np.linspace(0, 1, _DEPTH_LEVELS + 1)
    metres = near + levels * (far - near)
    if about.get("video.use_log", True):
        metres = (near + shift) * np.exp(levels * math.log((far + shift) / (near + shift))) - shift

    def read(start: int, end: int) -> Iterator[NDArray[Any]]:
        for frame in mp4.decode(range(first + start, first + end)):
            yield metres.astype(np.float32)[frame.to_ndarray()]

    return Arrays(stop - first, mp4.shape[:2], "float32", read, "m")


def _indexed(path: Path) -> tuple[Any, Floats, Floats]:
    """Opens a file, and returns the first and last episode that each row group may hold."""
    file = open_parquet(path)
    first, last = np.full(file.num_row_groups, -np.inf), np.full(file.num_row_groups, np.inf)
    for number in range(file.num_row_groups):
        group = file.metadata.row_group(number)
        columns = map(group.column, range(group.num_columns))
        known = next((c.statistics for c in columns if c.path_in_schema == "episode_index"), None)
        if known is not None and known.has_min_max:
            first[number], last[number] = known.min, known.max
    return file, first, last


def _array(column: pa.ChunkedArray) -> NDArray[Any]:
    """Returns a column of numbers, or of nested lists of them, as one array."""
    values, shape = column.combine_chunks(), [len(column)]
    values = values.storage if isinstance(values, pa.ExtensionArray) else values
    while hasattr(values.type, "value_type") and not pa.types.is_dictionary(values.type):
        lengths = pc.list_value_length(values).unique().to_pylist()
        if len(lengths) != 1 or not lengths[0]:
            raise UnreadableError("Its rows differ in length.")
        values, shape = values.flatten(), [*shape, lengths[0]]
    return np.asarray(values.to_numpy(zero_copy_only=False)).reshape(shape)


def _names(names: Any) -> list[str] | None:
    """Reads names from a list, nested lists, a dict of lists or a dict of indices."""
    if isinstance(names, dict):
        placed = all(isinstance(place, int) for place in names.values())
        names = sorted(names, key=names.__getitem__) if placed else list(names.values())
    if not isinstance(names, list):
        return None
    flat = [str(name) for item in names for name in (item if isinstance(item, list) else [item])]
    arm = flat[: len(flat) // 2]
    if len(arm) > 1 and flat == 2 * arm:  # Two arms each list the same names.
        return [f"arm{number}_{name}" for number in (1, 2) for name in arm]
    return flat
