"""Time-major zarr v3 arrays, each of them one file that is only ever appended to.

Small rows lie side by side in a single chunk. Large ones are compressed one by one, as the inner
chunks of a single shard. Either way the file is the rows and then a trailer, so whatever reached
the disk before a crash is an array that lacks only its trailer. zarr-python cannot write like this.
"""

import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numcodecs import zstd
from numpy.typing import ArrayLike, DTypeLike, NDArray

from robot_cl.store.files import DamagedError, append, checksum, file_checksum

METADATA = "zarr.json"
PIECE_BYTES = 4 << 20
"""How much is read or buffered at a time."""

_LARGE_ROW_BYTES = 2048
_ZSTD_LEVEL = 1
_BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
_ZSTD = {"name": "zstd", "configuration": {"level": _ZSTD_LEVEL, "checksum": False}}
_CRC = {"name": "crc32c"}


@dataclass(frozen=True)
class Array:
    """Describes an array. `size` and `crc` are those of its file, without the trailer."""

    dtype: str
    row_shape: tuple[int, ...]
    sharded: bool
    rows: int = 0
    size: int = 0
    crc: int = 0

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Array":
        return cls(**{**data, "row_shape": tuple(data["row_shape"])})

    @property
    def file_name(self) -> str:
        return "c.0" + ".0" * len(self.row_shape)

    @property
    def row_bytes(self) -> int:
        return math.prod(self.row_shape) * np.dtype(self.dtype).itemsize

    def metadata(self) -> dict[str, Any]:
        chunk = [max(length, 1) for length in (self.rows, *self.row_shape)]
        shard = {
            "chunk_shape": [1, *self.row_shape],
            "codecs": [_BYTES, _ZSTD, _CRC],
            "index_codecs": [_BYTES, _CRC],
            "index_location": "end",
        }
        sharding = {"name": "sharding_indexed", "configuration": shard}
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": [self.rows, *self.row_shape],
            "data_type": self.dtype,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "fill_value": False if self.dtype == "bool" else 0,
            "codecs": [sharding] if self.sharded else [_BYTES, _CRC],
        }


def group_metadata(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}


class ArrayWriter:
    """Appends rows to a new array.

    Attributes:
        rows: The number of rows that it has been given.
        flushed: Describes the rows that have been handed to the operating system.
    """

    def __init__(self, folder: Path, row_shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self._dtype = np.dtype(dtype).newbyteorder("<")
        array = Array(self._dtype.name, row_shape, sharded=False)
        self.flushed = replace(array, sharded=array.row_bytes >= _LARGE_ROW_BYTES)
        self.path = folder / array.file_name
        self.rows = 0
        self._buffer = bytearray()
        folder.mkdir(parents=True)

    def extend(self, rows: ArrayLike) -> None:
        rows = np.asarray(rows, self._dtype)
        if rows.shape[1:] != self.flushed.row_shape:
            raise ValueError(f"its shape is {rows.shape[1:]}, not {self.flushed.row_shape}")
        if self.flushed.sharded:
            for row in rows:
                chunk = _with_crc(zstd.compress(row.tobytes(), _ZSTD_LEVEL))
                # Zarr allows unused bytes in a shard. These let its index be rebuilt.
                self._buffer += len(chunk).to_bytes(4, "little") + chunk
        else:
            self._buffer += rows.tobytes()
        self.rows += len(rows)
        if len(self._buffer) >= PIECE_BYTES:
            self.flush()

    def flush(self) -> None:
        data, was = bytes(self._buffer), self.flushed
        if data:
            append(self.path, data)
            self._buffer.clear()
        size, crc = was.size + len(data), checksum(data, was.crc)
        self.flushed = Array(was.dtype, was.row_shape, was.sharded, self.rows, size, crc)


def finish(folder: Path, array: Array) -> None:
    """Cuts an array's file back to what `array` describes, and adds the trailer."""
    path = folder / array.file_name
    if array.size:
        os.truncate(path, array.size)
        append(path, _trailer(path, array))
    else:
        path.unlink(missing_ok=True)


def verify(folder: Path, array: Array) -> None:
    """Reads every byte of a finished array's file."""
    path = folder / array.file_name
    if array.size:
        with _open(path) as file:
            whole = file_checksum(path, 0, array.size) == array.crc
            if not whole or _read_at(file, array.size) != _trailer(path, array):
                raise DamagedError(f"{path} fails its checksum.")


def read(folder: Path, array: Array) -> NDArray[Any]:
    if not array.size:
        return np.zeros((array.rows, *array.row_shape), array.dtype)
    if array.sharded:
        return np.concatenate([*read_rows(folder, array, np.arange(array.rows))])
    data = read_bytes(folder / array.file_name, 0, array.size, array.crc)
    return _rows(bytearray(data), array)


def read_rows(folder: Path, array: Array, rows: NDArray[np.intp]) -> Iterator[NDArray[Any]]:
    """Yields the chosen rows, a few megabytes at a time."""
    if not array.sharded or not array.size:
        yield read(folder, array)[rows]
        return
    together = max(PIECE_BYTES // array.row_bytes, 1)
    with _open(folder / array.file_name) as file:
        index = _read_checked(file, array.size, 16 * array.rows + 4)
        spans = np.frombuffer(index, "<u8").reshape(-1, 2)[rows].tolist()
        for start in range(0, len(spans), together):
            chunks = (_read_checked(file, *span) for span in spans[start : start + together])
            yield _rows(bytearray().join(map(zstd.decompress, chunks)), array)


def read_bytes(path: Path, offset: int, size: int, crc: int) -> bytes:
    with _open(path) as file:
        if checksum(data := _read_at(file, offset, size)) != crc or len(data) != size:
            raise DamagedError(f"{path} fails its checksum.")
    return data


def _open(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except (FileNotFoundError, NotADirectoryError):
        raise DamagedError(f"{path} is missing.") from None


def _read_at(file: BinaryIO, offset: int, size: int = -1) -> bytes:
    file.seek(offset)
    return file.read(size)


def _read_checked(file: BinaryIO, offset: int, size: int) -> bytes:
    """Reads bytes that end in their own checksum, and returns them without it."""
    data = _read_at(file, offset, size)
    if len(data) != size or _with_crc(data[:-4]) != data:
        raise DamagedError(f"{file.name} fails its checksum.")
    return data[:-4]


def _trailer(path: Path, array: Array) -> bytes:
    if not array.sharded:
        return array.crc.to_bytes(4, "little")
    index, offset = [], 0
    with _open(path) as file:
        for _ in range(array.rows):
            size = int.from_bytes(_read_at(file, offset, 4), "little")
            index.append((offset + 4, size))
            offset += 4 + size
    return _with_crc(np.array(index, "<u8").tobytes())


def _rows(data: bytearray, array: Array) -> NDArray[Any]:
    dtype = np.dtype(array.dtype).newbyteorder("<")
    return np.frombuffer(data, dtype).reshape(-1, *array.row_shape)


def _with_crc(data: bytes) -> bytes:
    return data + checksum(data).to_bytes(4, "little")
