"""Videos of simulated rollouts and of stored episodes."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from robot_cl.core import Clock, Decision, Image, InputError, Restorable, Robot, SimClock, Step
from robot_cl.progress import progress_bar
from robot_cl.rollout.episode import Attempt, RolloutConfig
from robot_cl.rollout.runner import run_simulated
from robot_cl.store.episode import Episode, Rows
from robot_cl.store.files import write_atomically

_FPS = 15
_TAIL_S = 0.8
_MAX_FPS = 60
_MAX_GAP_S = 2.0
_MIN_HEIGHT, _BAR_HEIGHT = 384, 12
_BATCH_FRAMES = 16
_COLORS = np.array([(110, 110, 110), (60, 130, 230), (240, 150, 40)], np.uint8)
"""The bar's colour for each `Actor`."""


@dataclass(frozen=True)
class Clip:
    mp4: bytes
    poster_jpeg: bytes
    """The last frame."""
    success: bool | None


@dataclass
class _InMemory:
    id: str = ""
    steps: list[Step] = field(default_factory=list)

    def append(self, step: Step) -> None:
        self.steps.append(step)

    def add_decisions(self, decisions: Sequence[Decision]) -> None:
        """Ignores them, as a video does not show the scheduler's decisions."""

    def finish(self, success: bool | None, interrupted: bool = False) -> None:
        pass

    def wait(self) -> None:
        pass


def film(rollout: RolloutConfig, attempt: Attempt, camera: Callable[[Clock], Robot]) -> Clip:
    """Runs one episode, then plays its commands again in `camera`, a robot with a better view."""
    recording = _InMemory()
    [outcome] = run_simulated(replace(rollout, recording=lambda *_: recording), [attempt])
    return Clip(*_encode(_frames(camera, attempt, recording.steps), _FPS), outcome.success)


def _frames(
    camera: Callable[[Clock], Robot], attempt: Attempt, steps: Sequence[Step]
) -> Iterator[Image]:
    clock = SimClock()
    robot = camera(clock)
    robot.reset(attempt.task, attempt.seed)
    if not isinstance(robot, Restorable):
        raise InputError("Only a simulator's episodes can be filmed.")
    frame = 0
    ends = [step.observation.time for step in steps[1:]] + [steps[-1].observation.time + _TAIL_S]
    for step, end in zip(steps, ends, strict=True):
        clock.sleep_until(step.observation.time)
        if step.snapshot is not None:
            robot.restore(step.snapshot)
        if step.executed is not None:
            robot.act(step.executed)
        while frame / _FPS < end:
            clock.sleep_until(frame / _FPS)
            yield next(iter(robot.observe().images.values()))
            frame += 1


def write_video(episode: Episode, speed: float, path: Path) -> None:
    """Writes an MP4 of an episode's cameras side by side, over a bar that shows who acted."""
    fps = min(max(round(episode.spec.rate_hz * speed), 1), _MAX_FPS)
    gaps = np.diff(episode.read("steps/time")).clip(0, _MAX_GAP_S)
    times = np.append(0, gaps.cumsum())
    shown = times.searchsorted(np.arange(0, times[-1] + speed / fps, speed / fps) + 1e-6) - 1
    write_atomically(path, _encode(_side_by_side(episode, shown), fps)[0])


def _side_by_side(episode: Episode, steps: Rows) -> Iterator[Image]:
    cameras, actors = episode.spec.cameras, episode.read("steps/actor")
    zooms = [max(_MIN_HEIGHT // camera.height, 1) for camera in cameras]
    heights = [camera.height * zoom for camera, zoom in zip(cameras, zooms, strict=True)]
    lefts = np.cumsum([0, *(c.width * zoom for c, zoom in zip(cameras, zooms, strict=True))])
    height = max(heights) + _BAR_HEIGHT
    with progress_bar("Video", len(steps), "frames") as bar:
        for some in np.array_split(steps, -(-len(steps) // _BATCH_FRAMES)):
            # H.264 needs even sides.
            frames = np.zeros((len(some), height + height % 2, lefts[-1] + lefts[-1] % 2, 3), "u1")
            for index, (camera, zoom) in enumerate(zip(cameras, zooms, strict=True)):
                images = episode.seen(camera.name, some).repeat(zoom, axis=1).repeat(zoom, axis=2)
                frames[:, : heights[index], lefts[index] : lefts[index + 1]] = images
            frames[:, max(heights) :] = _COLORS[actors[some], None, None]
            yield from frames
            bar.update(len(some))


def _encode(images: Iterable[Image], fps: int) -> tuple[bytes, bytes]:
    """Returns an H.264 video and a JPEG of its last frame."""
    import av

    video = io.BytesIO()
    with av.open(video, "w", format="mp4") as container:
        stream = container.add_stream("libx264", fps, options={"crf": "24", "preset": "veryfast"})
        for index, image in enumerate(images):
            if index == 0:
                stream.height, stream.width = image.shape[:2]
                stream.pix_fmt = "yuv420p"
            frame = av.VideoFrame.from_ndarray(image, format="rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())

    poster = io.BytesIO()
    with av.open(poster, "w", format="mjpeg") as container:
        still = container.add_stream("mjpeg", options={"qmax": "3"})
        assert isinstance(still, av.VideoStream)
        still.height, still.width, still.pix_fmt = frame.height, frame.width, "yuvj420p"
        container.mux(still.encode(frame) + still.encode())
    return video.getvalue(), poster.getvalue()
