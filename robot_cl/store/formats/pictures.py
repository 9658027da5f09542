"""Finds black and frozen cameras, in a few images that it keeps as an episode is staged.

It fetches none by itself, because going back in a bag means reading the bag from its start.
"""

import collections
import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from robot_cl.core import JOINTS, Image
from robot_cl.store import video
from robot_cl.store.files import DamagedError
from robot_cl.store.formats.alignment import Aligned, Readings
from robot_cl.store.formats.recording import Arrays, Video
from robot_cl.store.video import Packet

_LOOKS = np.array([0.2, 0.6, 1])
"""How far into an episode its cameras are checked. Many are dark at first, while they adjust."""
_BLACK = 8
"""Of 255. A covered lens still shows some noise."""
_ADVICE = "Retire the episode, or leave the camera out with `cameras` in a mapping."


class Pictures:
    """Watches an episode's cameras. Stage its `episode`, and then ask for the `problems`."""

    def __init__(self, episode: Aligned) -> None:
        self._taps = {name: _Tap(episode.sensors[name]) for name in episode.spec.camera_names}
        tapped = {name: tap.readings for name, tap in self._taps.items()}
        self.episode = replace(episode, sensors=episode.sensors | tapped)

    def problems(self) -> Iterator[tuple[str, str]]:
        """Yields each problem and its details."""
        if len(self.episode.times) == 1:
            return
        readings = self.episode.sensors[JOINTS]
        joints = readings.values[readings.seen]
        joints = joints[np.isfinite(joints).all(axis=1)]
        moves = (joints != joints[:1]).any()
        for name, tap in self._taps.items():
            images = tap.images()
            if black := sum(bool((image > _BLACK).mean() < 0.001) for image in images):
                extent = "" if black == len(images) else "in part"
                yield f"The camera {name} is black. {_ADVICE}", extent
            elif moves and len(images) > 1 and all(np.array_equal(images[0], x) for x in images):
                yield f"The camera {name} shows the same image while the robot moves. {_ADVICE}", ""


class _Tap:
    """Keeps some of a camera's images as its `readings` are read."""

    def __init__(self, readings: Readings) -> None:
        self._rows = set(readings.seen[np.rint(_LOOKS * (len(readings.seen) - 1)).astype(int)])
        self._images: list[Image] = []
        self._packets: dict[int, list[Packet]] = {int(row): [] for row in self._rows}
        """By frame: the packets from its keyframe up to its own."""
        self._stream, self._was_read = readings.stream, False
        if isinstance(stream := readings.stream, Video):
            self.readings = replace(readings, stream=replace(stream, read=self._read_packets))
        else:
            assert isinstance(stream, Arrays)
            self.readings = replace(readings, stream=replace(stream, read=self._read_images))

    def images(self) -> list[Image]:
        stream = self.readings.stream
        assert isinstance(stream, Arrays | Video)
        if not self._was_read:  # An interrupted import had staged the episode.
            collections.deque(stream.read(self.readings.start, self.readings.stop), maxlen=0)
        if isinstance(stream, Arrays):
            return self._images
        with contextlib.suppress(DamagedError):
            return [_decoded(stream, packets) for packets in self._packets.values()]
        return []

    def _read_images(self, start: int, stop: int) -> Iterator[Image]:
        assert isinstance(self._stream, Arrays)
        self._was_read = True
        for row, image in enumerate(self._stream.read(start, stop)):
            if row in self._rows:
                self._images.append(image.copy())
            yield image

    def _read_packets(self, start: int, stop: int) -> Iterator[Packet]:
        assert isinstance(self._stream, Video)
        self._was_read = True
        for packet in self._stream.read(start, stop):
            for frame, kept in self._packets.items():
                if packet.key and packet.frame <= frame:
                    kept.clear()
                if not kept or kept[-1].frame != frame:
                    kept.append(packet)
            yield packet


def _decoded(stream: Video, packets: list[Packet]) -> Image:
    """Returns the image of the last packet."""
    frames, keys = np.array([p.frame for p in packets]), np.array([p.key for p in packets])
    wanted = [packets[-1].frame]
    [frame] = video.decode(stream.codec, frames, keys, lambda at: packets[at].data, wanted)
    return video.to_rgb(frame, stream.codec, *stream.shape[:2])
