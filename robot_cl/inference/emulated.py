"""Back ends that take simulated time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from robot_cl.core import Chunk
from robot_cl.inference.dispatcher import Answer
from robot_cl.inference.scheduling.jobs import Job, Outcome
from robot_cl.inference.timeline import Timeline
from robot_cl.inference.traces import Trace

T = TypeVar("T")


@dataclass(eq=False)
class EmulatedLink(Generic[T]):
    """Answers after the upload, the trace's round trip and the model's own time."""

    timeline: Timeline
    duration_s: Callable[[Sequence[Job]], float]
    """Returns the model's time for a batch."""
    infer: Callable[[Sequence[T]], Sequence[Chunk]] | None = None
    """Makes the chunks, if the simulation needs any."""
    trace: Trace | None = None
    size_bytes: Callable[[T], int] = lambda payload: 0
    """Returns a request's size, for a bandwidth trace. Uploads queue up."""
    offset_s: float = 0.0
    """Where in the trace the timeline's zero is."""
    _uploading_until = -math.inf

    def run(self, work: Sequence[tuple[Job, T]], done: Callable[[Sequence[Answer]], None]) -> None:
        payloads = [payload for _, payload in work]
        metered = self.trace is not None and self.trace.bits_per_s is not None
        back = self._back_at(sum(map(self.size_bytes, payloads)) if metered else 0)

        def answer() -> None:
            chunks = self.infer(payloads) if self.infer else [None] * len(work)
            done([Answer(Outcome.ANSWERED, chunk) for chunk in chunks])

        self.timeline.call_at(back + self.duration_s([job for job, _ in work]), answer)

    def probe(self, heard: Callable[[], None]) -> None:
        self.timeline.call_at(self._back_at(0), heard)

    def _back_at(self, size_bytes: int) -> float:
        if self.trace is None:
            return self.timeline.now()
        start = max(self.timeline.now() + self.offset_s, self._uploading_until)
        self._uploading_until = sent = self.trace.sent_by(start, size_bytes)
        return sent + self.trace.round_trip_s(sent) - self.offset_s
