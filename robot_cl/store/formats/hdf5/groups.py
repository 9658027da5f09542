"""What the HDF5 layouts share."""

import contextlib
import json
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from robot_cl.store import video
from robot_cl.store.formats.mp4 import lfs_hint
from robot_cl.store.formats.recording import Numbers, Recording, Stream, UnreadableError, numbers
from robot_cl.store.formats.tensors import MAX_READING_BYTES, stills, tensor_stream
from robot_cl.store.formats.unwritten import Written, admit, check_any_written

PANDA_UNITS = ("rad",) * 7 + ("m",) * 2
"""Of the joints of Franka's arm, and then of its two fingers."""
_MAX_DEPTH = 16


def opened(path: Path) -> h5py.File:
    try:
        return h5py.File(path, "r", locking=False)
    except OSError as error:
        raise UnreadableError(f"{path} is not whole HDF5 ({error}).{lfs_hint(path)}") from error


def member(group: h5py.Group, path: str) -> Any:
    """Returns a group or data set, or None. Links are not followed: one may name any file."""
    for name in path.split("/"):
        if not isinstance(group, h5py.Group):
            return None
        if not isinstance(group.get(name, getlink=True), h5py.HardLink):
            return None
        group = group[name]
    outside = isinstance(group, h5py.Dataset) and (group.external or group.is_virtual)
    return None if outside else group


def add_streams(
    group: h5py.Group, recording: Recording, steps_from: str, bgr: bool = False
) -> None:
    """Adds every data set that has about a row for each row of `steps_from`."""
    datasets = dict(_datasets(group, recording))
    if not datasets:
        raise UnreadableError("It holds no arrays.")
    written = {name: _written(dataset) for name, dataset in datasets.items()}
    lengths = [len(dataset) for dataset in datasets.values()]
    declared = len(datasets[steps_from]) if steps_from in datasets else int(np.median(lengths))
    # A recorder may set room aside for a long episode, and fill only its start.
    leads = [steps_from] if steps_from in datasets else [*datasets]
    steps = min(declared, max(written[name].end for name in leads) or declared)
    for name, dataset in datasets.items():
        if name.startswith("next_obs/") or name == "compress_len":  # They repeat what others say.
            continue
        count = len(dataset) if steps == declared else min(len(dataset), steps)
        if 2 * count < steps or not admit(recording, name, dataset, written[name], 0, count):
            continue
        try:
            if stream := _stream(name, dataset, count, bgr):
                recording.streams[name] = stream
        except UnreadableError as error:
            recording.warnings.append(f"Left out {name}: {error}")
    if steps_from in recording.unwritten:
        raise UnreadableError(recording.unwritten[steps_from])
    check_any_written(recording)
    recording.steps = _without_blank_end(recording, steps)
    if recording.steps < declared:
        recording.warnings.append(
            f"Only the first {recording.steps} of its {declared} rows were written, and are taken."
        )


def keep_steps(recording: Recording, steps: int) -> None:
    """Cuts off the readings that come after so many steps."""
    for name, stream in recording.streams.items():
        if isinstance(stream, Numbers):
            recording.streams[name] = replace(stream, values=stream.values[:steps])
        else:
            recording.streams[name] = replace(stream, count=min(stream.count, steps))


def add_outcome(recording: Recording, success: Any) -> None:
    """Labels a recording, if `success` is a truth value."""
    flags = np.ravel(success)
    if flags.size == 1 and flags.dtype.kind in "biuf":
        recording.labels["success"] = bool(flags[0])
        if not flags[0]:
            recording.warnings.append("The file says that it failed, so it is not imitated.")


def rename(recording: Recording, stream: str, names: list[str] | None, units: Any) -> None:
    """Names a stream's values and their units, if it has as many as `names` expects."""
    found = recording.streams.get(stream)
    if isinstance(found, Numbers) and (names is None or len(names) == len(found.dimensions)):
        recording.streams[stream] = numbers(stream, found.values, names, units)


def text(value: Any) -> str:
    if isinstance(value, np.ndarray):
        value = value.flat[0] if value.size else ""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value or "")


def json_attribute(group: h5py.Group, *names: str) -> dict[str, Any]:
    for name in names:
        try:
            if isinstance(parsed := json.loads(text(group.attrs.get(name))), dict):
                return parsed
        except (ValueError, RecursionError):
            continue
    return {}


def part(settings: dict[str, Any], key: str) -> dict[str, Any]:
    """Returns the object at a key of some JSON, or the first of a list of them, or an empty one."""
    found = settings.get(key)
    found = found[0] if isinstance(found, list) and found else found
    return found if isinstance(found, dict) else {}


def positive(value: Any) -> float | None:
    is_number = isinstance(value, int | float | np.integer | np.floating)
    return float(value) if is_number and 0 < value < math.inf else None


def rate_in(group: h5py.Group) -> float | None:
    stated = (positive(group.attrs.get(key)) for key in ("fps", "frame_rate", "control_freq"))
    return next(filter(None, stated), None)


def instruction_in(group: h5py.Group) -> dict[str, str]:
    for key in ("language_instruction", "instruction", "language_raw", "current_task", "task"):
        dataset = member(group, key)
        is_text = isinstance(dataset, h5py.Dataset) and dataset.dtype.kind in "OS" and dataset.size
        if said := text(dataset[(0,) * dataset.ndim] if is_text else group.attrs.get(key)).strip():
            return {"instruction": said}
    return {}


def _datasets(
    group: h5py.Group, recording: Recording, prefix: str = ""
) -> Iterator[tuple[str, h5py.Dataset]]:
    for name in group:
        found = member(group, name)
        if found is None:
            recording.warnings.append(f"Left out {prefix}{name}, which is a link to elsewhere.")
        elif isinstance(found, h5py.Group):
            if prefix.count("/") < _MAX_DEPTH:
                yield from _datasets(found, recording, f"{prefix}{name}/")
        elif isinstance(found, h5py.Dataset) and found.shape:
            yield prefix + name, found


def _written(dataset: h5py.Dataset) -> Written:
    everything = Written(max(len(dataset), 1), np.zeros(1, np.int64))
    if dataset.chunks is None:
        has_room = dataset.id.get_storage_size() or not dataset.size
        return everything if has_room else replace(everything, blocks=everything.blocks[:0])
    grid = [-(-size // part) for size, part in zip(dataset.shape, dataset.chunks, strict=True)]
    if dataset.id.get_num_chunks() == math.prod(grid):
        return everything
    starts: list[int] = []
    dataset.id.chunk_iter(lambda chunk: starts.append(chunk.chunk_offset[0]))
    blocks, parts = np.unique(np.array(starts, np.int64) // dataset.chunks[0], return_counts=True)
    return Written(dataset.chunks[0], blocks[parts == math.prod(grid[1:])])


def _without_blank_end(recording: Recording, steps: int) -> int:
    """Cuts off the last steps if all their values are zero, and returns how many remain.

    HDF5 allocates whole chunks or arrays, so only the values show where writing ended.
    """
    tables = [each.values for each in recording.streams.values() if isinstance(each, Numbers)]
    if not any(len(table) >= steps for table in tables):
        return steps
    filled = (np.flatnonzero(table[:steps].any(axis=1)) for table in tables)
    if (end := max((int(rows[-1]) + 1 for rows in filled if len(rows)), default=steps)) < steps:
        if any(_has_image(stream, steps - 1) for stream in recording.streams.values()):
            return steps
        keep_steps(recording, end)
    return end


def _has_image(stream: Stream, row: int) -> bool:
    if isinstance(stream, Numbers) or row >= stream.count:
        return False
    with contextlib.suppress(UnreadableError):  # A blank row is no image file.
        [found] = stream.read(row, row + 1)
        return bool(found.any() if isinstance(found, np.ndarray) else found.data)
    return False


def _stream(name: str, dataset: h5py.Dataset, count: int, bgr: bool) -> Stream | None:
    padded = (
        dataset.dtype == np.uint8 and dataset.ndim == 2 and dataset.shape[1] < MAX_READING_BYTES
    )
    if len(dataset) and (padded or (dataset.ndim == 1 and dataset.dtype.kind in "OSV")):

        def file(number: int) -> bytes:
            row = dataset[number]
            data = row if isinstance(row, bytes) else np.asarray(row).tobytes()
            return data.rstrip(b"\0")  # Rows are padded to the longest image's size.

        try:
            if video.still_codec(file(0)):
                return stills(name, count, file, bgr)
        except OSError as error:
            raise UnreadableError(str(error)) from error
    return tensor_stream(name, dataset, 0, count)
