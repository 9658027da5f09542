"""Videos of simulated rollouts."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from robot_cl.core import Clock, Decision, Image, InputError, Restorable, Robot, SimClock, Step
from robot_cl.evaluate.rollouts import Attempt, Rig, run_simulated

_FPS = 20
_TAIL_S = 0.8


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
        """A film shows none."""

    def finish(self, success: bool | None, interrupted: bool = False) -> None:
        pass

    def wait(self) -> None:
        pass


def film(rig: Rig, attempt: Attempt, camera: Callable[[Clock], Robot]) -> Clip:
    """Runs one episode, then plays its commands again in `camera`, a robot with a better view."""
    recording = _InMemory()
    [outcome] = run_simulated(replace(rig, recording=lambda *_: recording), [attempt])
    return Clip(*_encode(_frames(camera, attempt, recording.steps)), outcome.success)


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


def _encode(images: Iterable[Image]) -> tuple[bytes, bytes]:
    """Returns an H.264 video and a JPEG of its last frame."""
    import av

    video = io.BytesIO()
    with av.open(video, "w", format="mp4") as container:
        stream = container.add_stream("libx264", _FPS, options={"crf": "24", "preset": "veryfast"})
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
