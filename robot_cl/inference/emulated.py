"""Back ends that take simulated time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from robot_cl.core import Chunk
from robot_cl.inference.dispatcher import Answer
from robot_cl.inference.scheduling.jobs import Job, Outcome
from robot_cl.inference.timeline import Timeline
from robot_cl.inference.traces import Trace

T = TypeVar("T")


class EmulatedLink(Generic[T]):
    """Answers after the upload, the trace's round trip and the model's own time.

    Args:
        duration_s: The model's time for a batch.
        infer: Makes the chunks, if the simulation needs any.
        size_bytes: Returns a request's size, for a bandwidth trace. Uploads queue up.
        offset_s: Where in the trace the timeline's zero is.
    """

    def __init__(
        self,
        timeline: Timeline,
        duration_s: Callable[[Sequence[Job]], float],
        infer: Callable[[Sequence[T]], Sequence[Chunk]] | None = None,
        trace: Trace | None = None,
        size_bytes: Callable[[T], int] = lambda payload: 0,
        offset_s: float = 0.0,
    ) -> None:
        self._timeline, self._duration_s, self._infer = timeline, duration_s, infer
        self._trace, self._size_bytes, self._offset_s = trace, size_bytes, offset_s
        self._uploading_until = -math.inf

    def run(self, work: Sequence[tuple[Job, T]], done: Callable[[Sequence[Answer]], None]) -> None:
        payloads = [payload for _, payload in work]
        metered = self._trace is not None and self._trace.bits_per_s is not None
        back = self._back_at(sum(map(self._size_bytes, payloads)) if metered else 0)

        def answer() -> None:
            chunks = self._infer(payloads) if self._infer else [None] * len(work)
            done([Answer(Outcome.ANSWERED, chunk) for chunk in chunks])

        self._timeline.call_at(back + self._duration_s([job for job, _ in work]), answer)

    def probe(self, heard: Callable[[], None]) -> None:
        self._timeline.call_at(self._back_at(0), heard)

    def _back_at(self, size_bytes: int) -> float:
        if self._trace is None:
            return self._timeline.now()
        start = max(self._timeline.now() + self._offset_s, self._uploading_until)
        self._uploading_until = sent = self._trace.sent_by(start, size_bytes)
        return sent + self._trace.round_trip_s(sent) - self._offset_s
