"""Turns frames into codec packets and back. There is no container, so no footer to lose."""

import base64
import collections
import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import Image, InputError
from robot_cl.core.opencv import opencv
from robot_cl.store.files import DamagedError

if TYPE_CHECKING:
    import av

DECODERS = {
    "h264": "h264",
    "hevc": "hevc",
    "av1": "libdav1d",
    "vp9": "vp9",
    "mpeg4": "mpeg4",
    "mjpeg": "mjpeg",
    "png": "png",
}
"""FFmpeg's decoder for each codec. Stored data that names any other codec is refused."""

_X264 = {
    "preset": "ultrafast",  # Which also leaves out what is slow to decode.
    "tune": "zerolatency",  # Each frame comes out at once, so a crash loses none in the encoder.
    "g": "2",  # No frame is more than one step from a keyframe.
    "qp": "27",
}
_RGB_TO_CHROMA = np.array([[-0.1482, -0.291, 0.4392, 128], [0.4392, -0.3678, -0.0714, 128]])
"""BT.601 in limited range, as decoders assume of a video that does not say."""
_YUV_TO_RGB = np.array(
    [[1.1644, 0, 1.596, -222.92], [1.1644, -0.3918, -0.813, 135.58], [1.1644, 2.0172, 0, -276.84]]
)
_BT_601, _FULL_RANGE = (2, 5, 6), 2
"""FFmpeg's codes for a frame's colour space and range."""


@dataclass(frozen=True)
class Codec:
    """The settings that a decoder needs."""

    name: str
    extradata: bytes = b""
    channels: Literal["rgb", "bgr"] = "rgb"
    """bgr if red and blue were swapped before encoding."""

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"extradata": base64.b64encode(self.extradata).decode()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Codec":
        return cls(data["name"], base64.b64decode(data["extradata"]), data["channels"])

    @property
    def still(self) -> bool:
        """Whether each packet is an image file."""
        return self.name in ("mjpeg", "png")


@dataclass(frozen=True)
class Packet:
    data: bytes
    frame: int
    """Its place in showing order. A packet that only helps to decode others is out of range."""
    key: bool = True


class Encoder:
    """Encodes RGB frames as H.264, one packet each. An odd side is padded by a pixel."""

    codec = Codec("h264")

    def __init__(self, height: int, width: int, rate_hz: float) -> None:
        import av

        self._context = av.CodecContext.create("libx264", "w")
        self._context.height, self._context.width = height + height % 2, width + width % 2
        self._context.pix_fmt = "yuv420p"
        self._context.time_base = 1 / Fraction(rate_hz).limit_denominator(1000)
        self._context.thread_count = 1
        self._context.options = dict(_X264)
        self._frames = 0

    def encode(self, image: Image) -> Packet:
        import av

        frame = av.VideoFrame.from_ndarray(_yuv420(image), format="yuv420p")
        frame.pts = self._frames
        [packet] = self._context.encode(frame)
        self._frames += 1
        return Packet(bytes(packet), self._frames - 1, packet.is_keyframe)


def _yuv420(image: Image) -> NDArray[np.uint8]:
    cv2 = opencv()
    if image.shape[0] % 2 or image.shape[1] % 2:
        image = np.pad(image, [(0, image.shape[0] % 2), (0, image.shape[1] % 2), (0, 0)], "edge")
    height, width = image.shape[:2]
    planes: NDArray[np.uint8] = cv2.cvtColor(image, cv2.COLOR_RGB2YUV_I420)
    # OpenCV takes colour from one pixel in four. Their mean is less noisy, and so costs fewer bits.
    chroma = planes[height:].reshape(2, height // 2, width // 2)
    chroma[0], chroma[1] = cv2.split(cv2.transform(halved(image), _RGB_TO_CHROMA))
    return planes


def decode(
    codec: Codec,
    frames: NDArray[np.int64],
    keys: NDArray[np.bool_],
    read: Callable[[int], bytes],
    wanted: Iterable[int],
) -> Iterator["av.VideoFrame"]:
    """Yields the wanted frames, which ascend, skipping ahead by keyframes.

    Args:
        frames: Each packet's frame number, in decoding order.
        keys: Whether each packet is a keyframe.
        read: Returns a packet's bytes, given its place in decoding order.
    """
    import av

    starts = np.flatnonzero(keys)
    start_frames, lowest = frames[starts], int(frames.min(initial=0))
    ready: collections.deque[av.VideoFrame] = collections.deque()
    position = -1  # Of the next packet to decode; beyond the end once the decoder is drained.
    with _borrowed(codec, lambda: new_decoder(codec)) as context:
        for number in wanted:
            start = int(starts[max(int(start_frames.searchsorted(number, "right")) - 1, 0)])
            if start > position:
                context.flush_buffers()
                ready.clear()
                position = start
            while not ready or (ready[0].pts or 0) + lowest != number:
                if ready:
                    ready.popleft()
                    continue
                if position > len(frames):
                    raise DamagedError(f"Frame {number} of its video does not decode.")
                packet = None
                if position < len(frames):
                    packet = av.Packet(read(position))
                    packet.pts = int(frames[position]) - lowest
                    packet.is_keyframe = bool(keys[position])  # Or a PNG is added to the last.
                try:
                    ready.extend(context.decode(packet))
                except av.FFmpegError as error:
                    raise DamagedError(f"Frame {number} of its video does not decode.") from error
                position += 1
            yield ready[0]


def to_rgb(frame: "av.VideoFrame", codec: Codec, height: int, width: int) -> Image:
    from av.video.reformatter import VideoReformatter

    padded = 0 <= frame.height - height <= 1 and 0 <= frame.width - width <= 1
    size = (None, None) if padded else (width, height)  # A camera may have changed its size.
    # A converter remembers the colour settings of its last frame.
    kind = (frame.format.name, frame.color_range, frame.colorspace, frame.width, frame.height)
    with _borrowed((*kind, codec.channels), VideoReformatter) as converter:
        rgb = converter.reformat(frame, *size, format=f"{codec.channels}24")
        return cast(Image, rgb.to_ndarray()[:height, :width])


def to_half_rgb(frame: "av.VideoFrame", codec: Codec, height: int, width: int) -> Image:
    """As `halved(to_rgb(...))` but for rounding, and quicker, as colour is stored at half size."""
    usual = frame.format.name == "yuv420p" and frame.color_range != _FULL_RANGE
    whole = (frame.height, frame.width) == (height, width) and not height % 2 and not width % 2
    if not (usual and whole and frame.colorspace in _BT_601 and codec.channels == "rgb"):
        return halved(to_rgb(frame, codec, height, width))
    luma, *chroma = (
        np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width]
        for plane in frame.planes
    )
    cv2 = opencv()
    return cast(Image, cv2.transform(cv2.merge([halved(luma), *chroma]), _YUV_TO_RGB))


def halved(image: Image) -> Image:
    cv2, size = opencv(), (image.shape[1] // 2, image.shape[0] // 2)
    return cast(Image, cv2.resize(image, size, interpolation=cv2.INTER_AREA))


def still_codec(data: bytes) -> Codec | None:
    """Recognises a JPEG or PNG file."""
    name = "mjpeg" if data[:2] == b"\xff\xd8" else "png" if data[:4] == b"\x89PNG" else None
    return Codec(name) if name else None


def decode_still(data: bytes) -> "av.VideoFrame":
    if (codec := still_codec(data)) is None:
        raise DamagedError("An image is neither JPEG nor PNG.")
    [frame] = decode(codec, np.zeros(1, np.int64), np.ones(1, bool), lambda _: data, [0])
    return frame


@functools.lru_cache(maxsize=32)
def _idle(kind: object) -> list[Any]:
    """Returns the idle decoders or converters of a kind, as opening one is slow."""
    return []


def new_decoder(codec: Codec) -> Any:
    import av

    if codec.name not in DECODERS:
        raise InputError(f"This robot-cl cannot decode {codec.name!r} video. Upgrade it.")
    context = av.CodecContext.create(DECODERS[codec.name], "r")
    context.extradata = codec.extradata or None
    context.thread_count = 1
    return context


@contextlib.contextmanager
def _borrowed(kind: object, make: Callable[[], Any]) -> Iterator[Any]:
    idle = _idle(kind)
    try:
        tool = idle.pop()
    except IndexError:
        tool = make()
    try:
        yield tool
    finally:
        idle.append(tool)
