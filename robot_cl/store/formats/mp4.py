"""Takes packets out of MP4 files and puts them into new ones, without re-encoding."""

import functools
import io
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray

from robot_cl.core import Floats
from robot_cl.store import video
from robot_cl.store.files import DamagedError
from robot_cl.store.formats.recording import UnreadableError, Video
from robot_cl.store.video import DECODERS, Codec, Encoder, Packet

WRITABLE = ("h264", "av1")
_AV1_DELIMITER = b"\x12\x00"


@dataclass(frozen=True)
class Mp4:
    path: Path
    codec: Codec
    shape: tuple[int, int, int]
    times: Floats
    """The time of each frame that is shown, in seconds."""
    frames: NDArray[np.int64]
    """Each packet's frame. Those before the first that is shown are negative."""
    keys: NDArray[np.bool_]
    spans: NDArray[np.int64]
    """Each packet's offset and size."""

    def clip(self, first: int, count: int) -> Video:
        """Returns these frames as a stream, having checked that the first and last decode."""
        for _ in self.decode([first, first + count - 1]):
            pass
        return Video(
            count, self.shape, self.codec, lambda a, b: self._packets(first + a, first + b)
        )

    def decode(self, wanted: Iterable[int]) -> Iterator[av.VideoFrame]:
        try:
            yield from video.decode(self.codec, self.frames, self.keys, self._read, wanted)
        except DamagedError as error:
            raise UnreadableError(f"{self.path.name}: {error}") from error

    def _packets(self, first: int, stop: int) -> Iterator[Packet]:
        starts = np.flatnonzero(self.keys)
        start = starts[max(int(self.frames[starts].searchsorted(first, "right")) - 1, 0)]
        last = np.flatnonzero(self.frames < stop)[-1]
        for at in range(start, last + 1):
            yield Packet(self._read(at), int(self.frames[at]) - first, bool(self.keys[at]))

    def _read(self, at: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.spans[at, 0])
            return file.read(self.spans[at, 1])


def read_mp4(path: Path) -> Mp4:
    if not path.is_file():
        raise UnreadableError(f"{path} is missing.")
    return _indexed(path, path.stat().st_mtime_ns, path.stat().st_size)


@functools.lru_cache(maxsize=16)
def _indexed(path: Path, modified: int, size: int) -> Mp4:
    """Reads a file's packet table. It is cached, as one file may hold many episodes."""
    rows = []
    try:
        # The format is fixed, or a playlist under this name could send FFmpeg elsewhere.
        with path.open("rb") as file, av.open(file, "r", format="mp4") as container:
            stream = container.streams.video[0]
            context, time_base = stream.codec_context, float(stream.time_base or 0)
            codec = Codec(context.codec.canonical_name, context.extradata or b"")
            shape = (context.height, context.width, 3)
            for packet in container.demux(stream):
                if packet.is_corrupt:  # The file was cut short.
                    break
                if packet.pts is not None:
                    flags = packet.is_discard, packet.is_keyframe
                    rows.append((packet.pts, *flags, packet.pos, packet.size))
    except (av.FFmpegError, IndexError, AttributeError, OSError) as error:
        raise UnreadableError(f"{path} is not a whole MP4 video.{lfs_hint(path)}") from error
    if codec.name not in DECODERS:
        raise UnreadableError(
            f"{path} is {codec.name}. Re-encode it as one of {', '.join(DECODERS)}."
        )
    table = np.array(rows, np.int64).reshape(-1, 5)
    shown = np.sort(table[table[:, 1] == 0, 0])
    if not len(shown) or not table[:, 2].any():
        raise UnreadableError(f"{path} has no frames.")
    frames = table[:, 0].argsort().argsort() - (table[:, 0] < shown[0]).sum()
    return Mp4(path, codec, shape, shown * time_base, frames, table[:, 2] > 0, table[:, 3:])


def lfs_hint(path: Path) -> str:
    with path.open("rb") as file:
        pointer = file.read(24).startswith(b"version https://git-lfs")
    return " It is a Git LFS pointer: run `git lfs pull`." if pointer else ""


def write_mp4(
    path: Path,
    codec: Codec,
    shape: tuple[int, ...],
    rate_hz: float,
    packets: Iterable[Packet],
    first_frame: int = 0,
    delay: int = 0,
) -> None:
    """Muxes packets whose frames follow on from `first_frame`.

    Args:
        delay: The most places by which a packet is later in decoding order than in showing order.
    """
    packets = iter(packets)
    first = next(packets)
    rate = Fraction(rate_hz).limit_denominator(1001)
    with _template(codec, first) as template, av.open(str(path), "w", format="mp4") as container:
        stream = container.add_stream_from_template(template.streams.video[0], opaque=True)
        stream.codec_context.extradata = codec.extradata or None
        stream.codec_context.height, stream.codec_context.width = shape[:2]
        stream.time_base = 1 / rate
        for place, source in enumerate(itertools.chain([first], packets)):
            packet = av.Packet(source.data)
            packet.stream, packet.time_base, packet.is_keyframe = stream, 1 / rate, source.key
            packet.pts, packet.dts, packet.duration = source.frame - first_frame, place - delay, 1
            container.mux(packet)


def _template(codec: Codec, first: Packet) -> av.container.InputContainer:
    """Returns a stream to copy, as that is PyAV's only way to add one without an encoder."""
    if codec.name == "av1":
        data = _AV1_DELIMITER + first.data.removeprefix(_AV1_DELIMITER)
        return av.open(io.BytesIO(data), "r", format="obu")
    blank = Encoder(16, 16, 30).encode(np.zeros((16, 16, 3), np.uint8))
    return av.open(io.BytesIO(blank.data), "r", format="h264")
