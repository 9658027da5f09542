"""Makes a stream of the frames of an H.264 or H.265 topic that decode as they were sent."""

import bisect
import contextlib
import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import av

from robot_cl.core import Floats, Image
from robot_cl.store import video
from robot_cl.store.formats.recording import Arrays, UnreadableError, Video
from robot_cl.store.formats.ros import bitstream
from robot_cl.store.formats.ros.losses import frames_after_losses
from robot_cl.store.video import Codec, Packet

LACKING = "the bag lacks a keyframe, or a frame after it, that the video builds on"
_CACHED_PACKETS = 300
"""An episode begins at the keyframe before it, and going back in a bag means reading it anew."""

_Read = Callable[[int], bytes]


@dataclass(frozen=True)
class _Run:
    """Frames that decode in one go, numbered in the order of their messages."""

    start: int
    """Its first keyframe."""
    frames: list[int]


class Footage:
    """Takes a topic's messages one by one, and keeps only their headers."""

    def __init__(self) -> None:
        self._parser: bitstream.Parser | None = None
        self._headers: list[bitstream.Header] = []
        self._prefixes: dict[int, bytes] = {}
        """By frame: the parameter sets that came in earlier messages."""
        self._partial: set[int] = set()
        self._has_new_sets = False

    def add(self, data: bytes) -> bool:
        """Returns whether the message is a frame, and not only parameter sets."""
        self._parser = self._parser or bitstream.parser_for(data)
        if self._parser is None:
            raise UnreadableError(LACKING)
        try:
            headers = self._parser.headers(data)
        except bitstream.SplitFrameError:
            self._partial.add(len(self._headers) - 1)
            raise UnreadableError("its video has frames that span several messages") from None
        except (ValueError, KeyError) as error:
            raise UnreadableError("its video has damaged or missing headers") from error
        if len(headers) > 1:
            raise UnreadableError("its video has messages with several frames")
        if headers and not (headers[0].key or self._headers):
            raise UnreadableError(LACKING)
        if headers and (headers[0].key or self._has_new_sets):
            self._prefixes[len(self._headers)] = self._parser.sets_missing_from(data)
        self._headers += headers
        self._has_new_sets = not headers
        return bool(headers)

    def stream(self, data: _Read, times: Floats) -> tuple[Video | Arrays, list[int]] | None:
        """Decodes every frame once. Returns the sound ones and their numbers, in showing order.

        Args:
            data: Returns the data of a frame's message.
            times: When each of those messages was sent, in seconds.
        """
        if self._parser is None or not self._headers:
            return None
        codec, headers = Codec(self._parser.codec), self._headers

        def packet(at: int) -> bytes:
            return self._prefixes.get(at, b"") + data(at)

        breaks = frames_after_losses(codec.name, headers, times)
        sizes: dict[int, tuple[int, int]] = {}  # In showing order.
        for run in _runs(headers, breaks, self._partial):
            for at, frame in _decoded(codec, packet, run.start, max(run.frames) + 1):
                if not frame.is_corrupt:
                    sizes[at] = frame.height, frame.width
        ranks = {at: rank for rank, at in enumerate(sizes)}
        damaged = self._partial | (set(range(len(headers))) - sizes.keys())
        runs = [
            _Run(run.start, sorted(run.frames, key=ranks.__getitem__))
            for run in _runs(headers, breaks, damaged)
        ]
        if not (shown := [at for run in runs for at in run.frames]):
            return None
        shape, read = (*sizes[shown[0]], 3), functools.lru_cache(_CACHED_PACKETS)(packet)
        # A decoder crosses a hole cleanly only where a keyframe resets it.
        joins_up = all(headers[run.start].resets for run in runs[1:])
        if joins_up and shown == sorted(shown) and len({sizes[at] for at in shown}) == 1:
            packets = functools.partial(_packets, headers, read, shown)
            return Video(len(shown), shape, codec, packets), shown
        images = functools.partial(_images, codec, headers, read, runs, shape)
        return Arrays(len(shown), shape, "uint8", images), shown


def _runs(
    headers: Sequence[bitstream.Header], breaks: Collection[int], damaged: Collection[int]
) -> list[_Run]:
    """Leaves out everything from a break or a damaged frame to the next keyframe."""
    runs: list[_Run] = []
    is_sound, key = False, 0
    for at, header in enumerate(headers):
        is_sound = is_sound and at not in breaks
        if is_sound and header.leads and key == runs[-1].start and not headers[key].resets:
            continue  # It builds on frames from before this run.
        is_sound = is_sound and at not in damaged
        if header.key and at not in damaged:
            if not is_sound:
                runs.append(_Run(at, []))
            is_sound, key = True, at
        if is_sound:
            runs[-1].frames.append(at)
    return runs


def _decoded(
    codec: Codec, read: _Read, start: int, stop: int
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Yields the frames that decode, in showing order, each with its number."""
    decoder = video.new_decoder(codec)
    for at in range(start, stop + 1):
        packet, frames = None, list[av.VideoFrame]()
        if at < stop:
            packet = av.Packet(read(at))
            packet.pts = at
        with contextlib.suppress(av.FFmpegError):
            frames = decoder.decode(packet)
        yield from ((frame.pts, frame) for frame in frames if frame.pts is not None)


def _packets(
    headers: Sequence[bitstream.Header], read: _Read, shown: Sequence[int], first: int, stop: int
) -> Iterator[Packet]:
    start = next(row for row in range(first, -1, -1) if headers[shown[row]].key)
    for row in range(start, stop):
        yield Packet(read(shown[row]), row - first, headers[shown[row]].key)


def _images(
    codec: Codec,
    headers: Sequence[bitstream.Header],
    read: _Read,
    runs: Sequence[_Run],
    shape: tuple[int, ...],
    first: int,
    stop: int,
) -> Iterator[Image]:
    ends = [*itertools.accumulate(len(run.frames) for run in runs)]
    for number in range(bisect.bisect(ends, first), bisect.bisect_left(ends, stop) + 1):
        frames = runs[number].frames
        offset = ends[number] - len(frames)
        row = max(first - offset, 0)
        start = next((at for at in frames[row::-1] if headers[at].key), runs[number].start)
        wanted = set(frames[row : stop - offset])
        for at, frame in _decoded(codec, read, min(start, *wanted), max(wanted) + 1):
            if at in wanted:
                yield video.to_rgb(frame, codec, *shape[:2])
