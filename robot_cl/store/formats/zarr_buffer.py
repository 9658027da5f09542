"""Reads zarr replay buffers: Diffusion Policy's, UMI's, and others that have `episode_ends`."""

import bisect
import functools
import json
import re
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.storage import LocalStore, ZipStore

from robot_cl.core import InputError
from robot_cl.store.formats.columns import gather
from robot_cl.store.formats.guessing import guess
from robot_cl.store.formats.mapping import NEXT_JOINTS, Columns
from robot_cl.store.formats.mp4 import read_mp4
from robot_cl.store.formats.recording import Numbers, Proposed, Recording, Source, UnreadableError
from robot_cl.store.formats.tensors import READ_ERRORS, tensor_stream
from robot_cl.store.formats.unwritten import Written, admit, check_any_written

_ENDS = "episode_ends"
_METADATA = (".zarray", "zarr.json")
_CHUNK = re.compile(r"(?:c[./])?(\d{1,15})(?:[./]|$)")
_UMI = re.compile(r"robot\d+_(eef_pos|eef_rot_axis_angle|gripper_width)")
_UMI_RATE_HZ = 59.94
_MAX_METADATA_BYTES = 16 << 20


def open_zarr(path: Path) -> Source:
    names, files, read, store = _listing(path)
    paths = sorted({str(PurePosixPath(n).parent) for n in names if n.endswith(_METADATA)})
    found = [name for name in paths if PurePosixPath(name).name == _ENDS]
    if len(found) != 1:
        cause = f"several ({', '.join(found)}); import one at a time" if found else "no such array"
        raise InputError(
            f"A zarr buffer needs one `meta/{_ENDS}` to say where its episodes end, but {path} has "
            f"{cause}. It holds: {', '.join(paths[:20]) or 'no arrays'}."
        )
    root = found[0].removesuffix(_ENDS).removesuffix("meta/")
    arrays, warnings = {}, []
    for full in (name for name in paths if name.startswith(root)):
        name = full.removeprefix(root).removeprefix("data/").removeprefix("meta/")
        try:
            if (array := _open_array(store, full, read, f"{full}/.zarray" in names)) is not None:
                arrays[name] = array
        except UnreadableError as error:
            if full == found[0] or "imagecodecs" in str(error):  # Or images would be lost quietly.
                raise InputError(f"{path}: {name} {error}") from error
            warnings.append(f"Left out {name}, which {error}")

    written = {name: _written(array, files) for name, array in arrays.items() if array.shape}
    ends = _ends(arrays.pop(_ENDS), written.get(_ENDS), path)
    longest = max((array.shape[0] for array in arrays.values() if array.shape), default=0)
    if ends[-1] != longest:
        warnings.append(f"{_ENDS} stops at {ends[-1]}, but the arrays have up to {longest} rows.")
    total = min(ends[-1], longest)
    per_step = {n: a for n, a in arrays.items() if a.shape and 2 * a.shape[0] > total + len(ends)}
    per_step = per_step or {n: a for n, a in arrays.items() if a.shape[:1] == (total,)}
    try:
        per_episode = {
            n: a[:] for n, a in arrays.items() if n not in per_step and a.shape == ends.shape
        }
    except READ_ERRORS as error:
        raise InputError(f"{path} is damaged ({error}). Download or copy it again.") from error
    for name in arrays.keys() - per_step.keys() - per_episode.keys():
        warnings.append(f"Left out {name}: its shape {arrays[name].shape} fits no step or episode.")

    def load(number: int) -> Recording:
        first, stop = int(ends[number - 1]) if number else 0, int(min(ends[number], total))
        if first >= stop:
            raise UnreadableError("It has no rows.")
        recording = Recording(f"episode {number}", steps=stop - first)
        for name, array in per_step.items():
            rows = first, min(stop, array.shape[0])
            if first >= array.shape[0] or not admit(recording, name, array, written[name], *rows):
                continue
            if stream := tensor_stream(name, array, *rows):
                recording.streams[name] = stream
        check_any_written(recording)
        _add_extras(recording, {name: values[number] for name, values in per_episode.items()})
        _add_videos(recording, path, number)
        return recording

    loaders = {f"episode {n}": functools.partial(load, n) for n in range(len(ends))}
    return Source("zarr", loaders, _propose, warnings)


def _listing(path: Path) -> tuple[set[str], list[str], Callable[[str], bytes], Any]:
    """Returns the metadata files, all files in order, a way to read one, and the zarr store."""
    if path.is_dir():
        found = filter(Path.is_file, path.rglob("*"))  # Not a link to what was never fetched.
        files = sorted(file.as_posix().removeprefix(f"{path.as_posix()}/") for file in found)
        names = {name for name in files if name.rpartition("/")[2] in _METADATA}
        return names, files, lambda n: (path / n).read_bytes(), LocalStore(path, read_only=True)
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is not a whole zip file. Download or copy it again.") from error
    small = (i.filename for i in archive.infolist() if i.file_size < _MAX_METADATA_BYTES)
    names = {name for name in small if PurePosixPath(name).name in _METADATA}
    return names, sorted(archive.namelist()), archive.read, ZipStore(path, mode="r")


def _open_array(store: Any, path: str, read: Callable[[str], bytes], v2: bool) -> Any:
    """Opens an array, or returns None for a group."""
    try:
        file = ".zarray" if v2 else "zarr.json"
        metadata = json.loads(read(f"{path}/{file}".removeprefix("./")))
        if not v2 and metadata["node_type"] != "array":
            return None
        codecs = [metadata.get("compressor"), *(metadata.get("filters") or ())]
        for name in (codec["id"] for codec in codecs if codec):
            _check_codec(name)
        if "pickle" in json.dumps(metadata.get("codecs")):
            _check_codec("pickle")
        return zarr.open_array(store, path=path, mode="r", zarr_format=2 if v2 else 3)
    except (ValueError, LookupError, TypeError, zipfile.BadZipFile) as error:
        raise UnreadableError(f"cannot be opened ({error}).") from error


def _written(array: Any, files: Sequence[str]) -> Written:
    """Finds the written rows. Any part of a row counts, as writers may skip files of zeros."""
    prefix = f"{array.path}/"
    own = files[bisect.bisect_left(files, prefix) : bisect.bisect_left(files, f"{array.path}0")]
    keys = (_CHUNK.match(file, len(prefix)) for file in own)
    blocks = np.unique(np.array([int(key[1]) for key in keys if key], np.int64))
    return Written((array.shards or array.chunks)[0], blocks)


def _check_codec(name: str) -> None:
    import numcodecs.registry

    if name == "pickle":
        raise UnreadableError("is pickled, and reading it could run code.")
    if name.startswith("imagecodecs_") and name not in numcodecs.registry.codec_registry:
        try:
            import imagecodecs.numcodecs
        except ImportError:
            raise UnreadableError(
                f"is compressed with {name}. Install the package imagecodecs (pip install "
                "imagecodecs), then import again."
            ) from None
        imagecodecs.numcodecs.register_codecs(verbose=False)
        # UMI stores settings of its own encoder, which this one lacks and decoding does not need.
        codec = numcodecs.registry.codec_registry[name]
        lenient = {"from_config": classmethod(_configured)}
        numcodecs.register_codec(type(codec.__name__, (codec,), lenient))


def _configured(codec: Any, config: dict[str, Any]) -> Any:
    try:
        return codec(**config)
    except TypeError:
        return codec()


def _ends(array: Any, written: Written | None, path: Path) -> NDArray[np.int_]:
    if written is not None and written.count(0, array.shape[0]) < array.shape[0]:
        raise InputError(f"{path}: files of {_ENDS} are missing. Download or copy it again.")
    try:
        ends = np.asarray(array[:])
    except (*READ_ERRORS, IndexError) as error:
        raise InputError(f"{path}: {_ENDS} cannot be read ({error}).") from error
    ends = ends.reshape(-1)
    are_rows = ends.dtype.kind in "iu" and len(ends) > 0
    if not are_rows or (np.diff(ends.astype(int), prepend=0) < 0).any():
        raise InputError(f"{path}: {_ENDS} must be ascending row numbers, but is {ends[:8]}.")
    return ends.astype(int)


def _add_extras(recording: Recording, about: dict[str, Any]) -> None:
    if "success" in about:
        recording.labels["success"] = bool(about["success"])
    for key in ("instruction", "language_instruction", "language", "task", "furniture"):
        if isinstance(text := about.get(key), str | bytes) and text:
            text = text.decode(errors="replace") if isinstance(text, bytes) else str(text)
            recording.labels.setdefault("instruction", text.replace("_", " "))
    clock = recording.streams.get("timestamp")
    if isinstance(clock, Numbers) and clock.values.shape == (recording.steps, 1):
        recording.step_times = clock.values[:, 0].astype(float)
    elif "robot0_eef_rot_axis_angle" in recording.streams:
        recording.rate_hz = _UMI_RATE_HZ


def _add_videos(recording: Recording, buffer: Path, number: int) -> None:
    """Adds the `videos/EPISODE/CAMERA.mp4` that Diffusion Policy keeps beside a buffer."""
    folder = buffer.parent if buffer.name == "replay_buffer.zarr" else buffer
    for file in sorted((folder / "videos" / str(number)).glob("*.mp4")):
        try:
            mp4 = read_mp4(file)
        except UnreadableError as error:
            recording.warnings.append(str(error))
            continue
        start = 0 if recording.step_times is None else recording.step_times[0]
        clip = mp4.clip(0, len(mp4.times))
        recording.streams[f"camera_{file.stem}"] = replace(clip, times=start + mp4.times)


def _propose(recording: Recording) -> Proposed:
    proposed = guess(recording)
    pose = tuple(sorted(filter(_UMI.fullmatch, recording.streams)))
    if any("axis_angle" in name for name in pose):
        widths = {name: len(gather(recording, Columns((name,)), name).dimensions) for name in pose}
        units = tuple("rad" if "angle" in n else "m" for n in pose for _ in range(widths[n]))
        action = proposed.mapping.action.streams or (NEXT_JOINTS,)
        proposed.mapping = replace(
            proposed.mapping,
            joints=Columns(pose, units=units),
            action=Columns(action, space="cartesian"),
        )
        proposed.assumptions.append(
            f"It is UMI's: the gripper's pose in m and rad stands for joints, at {_UMI_RATE_HZ} Hz "
            "unless it has timestamps."
        )
    return proposed
