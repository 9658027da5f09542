"""One camera's video in a stored episode."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import Image
from robot_cl.store import arrays, video
from robot_cl.store.arrays import Array
from robot_cl.store.layout import CRC, FRAME, KEY, OFFSET, SIZE
from robot_cl.store.video import Codec, Packet


@dataclass(frozen=True, eq=False, slots=True)
class Track:
    """Small enough to keep for every episode, so that drawing a frame parses no metadata."""

    folder: str
    codec: Codec
    index: Array
    height: int
    width: int

    def images(self, rows: Iterable[int], halve: bool) -> Iterator[Image]:
        """Yields these ascending frames."""
        table, convert = _table(self), video.to_half_rgb if halve else video.to_rgb
        for frame in video.decode(self.codec, table.frames, table.keys, table.read, rows):
            yield convert(frame, self.codec, self.height, self.width)

    def packets(self) -> Iterator[Packet]:
        table = _table(self)
        for position, frame in enumerate(table.frames.tolist()):
            yield Packet(table.read(position), frame, bool(table.keys[position]))


class _Table:
    """Each packet's frame, whether it is a keyframe, and where its bytes are."""

    def __init__(self, track: Track) -> None:
        index = arrays.read(Path(f"{track.folder}/index"), track.index)
        self.frames: NDArray[np.int64] = index[:, FRAME]
        self.keys: NDArray[np.bool_] = index[:, KEY] > 0
        self._index, self._path = index, Path(f"{track.folder}/packets/c.0")

    def read(self, position: int) -> bytes:
        row = self._index[position].tolist()
        return arrays.read_bytes(self._path, row[OFFSET], row[SIZE], row[CRC])


_table = functools.lru_cache(maxsize=64)(_Table)
