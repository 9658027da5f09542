"""Zarr v3 groups and time-major arrays, with zstd and a CRC-32C on every chunk.

These few lines of the specification are written directly: zarr-python takes longer to create a
short episode's arrays than MuJoCo takes to simulate it, and cannot sync in a chosen order.
"""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from numcodecs import zstd
from numpy.typing import ArrayLike, DTypeLike, NDArray

from robot_cl.store.files import DamagedError, read_json, sync_folder, write_synced

METADATA = "zarr.json"

_MAX_CHUNK_BYTES = 4 << 20
_MAX_CHUNK_ROWS = 256
_ZSTD_LEVEL = 1
_CODECS = [
    {"name": "bytes", "configuration": {"endian": "little"}},
    {"name": "zstd", "configuration": {"level": _ZSTD_LEVEL, "checksum": False}},
    {"name": "crc32c"},
]


def group_metadata(attributes: Mapping[str, Any]) -> bytes:
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}).encode()


def write_group(folder: Path, attributes: Mapping[str, Any]) -> None:
    """Call this once the group's members are written."""
    write_synced(folder / METADATA, group_metadata(attributes))
    sync_folder(folder)


class ArrayWriter:
    """Appends rows to a new array, holding at most one chunk in memory."""

    def __init__(self, folder: Path, row_shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self.rows = 0
        self._folder = folder
        self._chunks = 0
        row_bytes = max(1, math.prod(row_shape) * np.dtype(dtype).itemsize)
        chunk_rows = min(max(_MAX_CHUNK_BYTES // row_bytes, 1), _MAX_CHUNK_ROWS)
        self._chunk = np.empty((chunk_rows, *row_shape), np.dtype(dtype).newbyteorder("<"))
        folder.mkdir(parents=True)

    def append(self, row: ArrayLike) -> None:
        self._chunk[self.rows % len(self._chunk)] = row
        self.rows += 1
        if self.rows % len(self._chunk) == 0:
            self._write_chunk()

    def close(self) -> None:
        if self._chunks == 0:
            self._chunk = self._chunk[: max(self.rows, 1)]
        if unwritten := self.rows - self._chunks * len(self._chunk):
            self._chunk[unwritten:] = 0
            self._write_chunk()
        chunk_shape = [max(length, 1) for length in self._chunk.shape]
        metadata = {
            "zarr_format": 3,
            "node_type": "array",
            "shape": [self.rows, *self._chunk.shape[1:]],
            "data_type": self._chunk.dtype.name,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk_shape}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "fill_value": 0,
            "codecs": _CODECS,
        }
        write_synced(self._folder / METADATA, json.dumps(metadata).encode())
        sync_folder(self._folder)

    def _write_chunk(self) -> None:
        packed = zstd.compress(self._chunk.tobytes(), _ZSTD_LEVEL) if self._chunk.size else b""
        path = self._folder / _chunk_key(self._chunks, self._chunk.ndim)
        write_synced(path, packed + _checksum(packed))
        self._chunks += 1


def read_chunks(folder: Path) -> Iterator[NDArray[Any]]:
    """Yields an array in pieces of a few megabytes at most, verifying each."""
    metadata = read_json(folder / METADATA)
    try:
        rows, *row_shape = metadata["shape"]
        chunk_rows = metadata["chunk_grid"]["configuration"]["chunk_shape"][0]
        dtype = np.dtype(metadata["data_type"]).newbyteorder("<")
        if rows == 0 or 0 in row_shape:
            yield np.zeros((rows, *row_shape), dtype)
            return
        for index, start in enumerate(range(0, rows, chunk_rows)):
            data = (folder / _chunk_key(index, 1 + len(row_shape))).read_bytes()
            if _checksum(data[:-4]) != data[-4:]:
                raise ValueError(f"chunk {index} fails its checksum")
            chunk = np.frombuffer(zstd.decompress(data[:-4]), dtype)
            yield chunk.reshape(chunk_rows, *row_shape)[: rows - start]
    except (FileNotFoundError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise DamagedError(f"{folder} is damaged ({error}). Restore it from a backup.") from error


def _chunk_key(index: int, dimensions: int) -> str:
    return f"c.{index}" + ".0" * (dimensions - 1)


def _checksum(data: bytes) -> bytes:
    return int(google_crc32c.value(data)).to_bytes(4, "little")
