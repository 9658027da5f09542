"""Streams one episode to disk from background threads."""

import contextlib
import datetime
import logging
import math
import queue
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from robot_cl.core import JOINTS, Decision, Floats, InputError, Spec, Step, unknown_name
from robot_cl.store.builder import EpisodeBuilder, header
from robot_cl.store.draft import MARK_S, Draft
from robot_cl.store.episode import Labels, Origin
from robot_cl.store.layout import DECISIONS, REVIEWS
from robot_cl.store.locks import locked

_log = logging.getLogger(__name__)

# Together these bound what a crash can lose, and they add up to less than a second.
_SYNC_S = 0.4
_PATIENT_BACKLOG_S = 0.4

_MAX_BACKLOG_BYTES = 2 << 30
_REMEMBERED_READINGS = 4096


class EpisodeWriter:
    """Builds an episode under `drafts`, and hands it to `publish` once it is whole and synced.

    Args:
        patient: Whether `append` may wait for the disk, as only a simulation can afford.
    """

    def __init__(
        self,
        drafts: Path,
        publish: Callable[[Path], object],
        spec: Spec,
        labels: Labels,
        origin: Origin,
        patient: bool = False,
    ) -> None:
        self.id = f"{datetime.datetime.now(datetime.UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(4)}"
        self._draft, self._publish = Draft(drafts / self.id), publish
        self._spec, self._header = spec, header(spec, labels, origin)
        self._ending: dict[str, Any] = {}
        self._rows: dict[str, dict[float, int]] = {name: {} for name in spec.sensor_names}
        self._steps = 0
        self._error: Exception | None = None
        self._queue = queue.SimpleQueue[Callable[[EpisodeBuilder], object] | None]()
        self._room = threading.Semaphore(math.ceil(_PATIENT_BACKLOG_S * spec.rate_hz))
        self._patient, self._warned = patient, False
        step_bytes = 1000 + sum(map(math.prod, spec.sensor_shapes.values()))
        self._max_backlog = _MAX_BACKLOG_BYTES // step_bytes
        self._appended = 0
        self._started = threading.Event()
        self._thread = threading.Thread(target=self._work, name="episode writer", daemon=True)
        self._thread.start()
        self._started.wait()  # Here rather than in the first ticks, where it would pile up frames.

    def append(self, step: Step) -> None:
        """Queues a step. Raises if writing has failed, so that the recording stops at once."""
        while self._patient and self._error is None and not self._room.acquire(timeout=0.1):
            pass
        self._raise_if_failed()
        behind = self._appended - self._steps
        if behind > self._max_backlog:
            raise InputError(
                f"Recording is {behind / self._spec.rate_hz:.0f} s behind the robot, so it stops "
                "here. Use a faster disk, smaller images or fewer cameras."
            )
        self._appended += 1
        self._queue.put(lambda builder: self._write(builder, step))

    def add_reading(self, sensor: str, value: ArrayLike, time: float) -> None:
        """Queues a reading that came between steps, from a sensor that is faster than the loop."""
        if sensor not in self._rows:
            raise unknown_name("sensor", sensor, self._rows)
        self._raise_if_failed()
        self._queue.put(lambda builder: self._row(builder, sensor, value, time))

    def add_decisions(self, decisions: Sequence[Decision]) -> None:
        """Queues the scheduler's decisions that came after the last step."""
        if lines := list(decisions):
            self._queue.put(lambda builder: builder.add_lines(DECISIONS, lines))

    def finish(self, success: bool | None, interrupted: bool = False) -> None:
        """Ends the episode. One without steps is not stored."""
        labels = self._header["labels"] | {"success": success}
        self._ending = {"labels": labels, "interrupted": interrupted}
        self._queue.put(None)

    def wait(self) -> None:
        """Returns once the finished episode is safely in the store."""
        self._thread.join()
        self._raise_if_failed()

    def _raise_if_failed(self) -> None:
        if self._error is not None:
            raise self._error

    def _work(self) -> None:
        try:
            with locked(self._draft.journal):
                try:
                    self._record()
                except Exception as error:
                    self._error = error
                    if self._draft.salvage():  # If this fails too, the next command does it.
                        self._publish(self._draft.folder)
                self._draft.discard()
        except Exception as error:
            self._error = self._error or error
        finally:
            self._started.set()

    def _record(self) -> None:
        self._draft.begin(self._header)
        builder = EpisodeBuilder(self._draft.folder, self._spec)
        self._started.set()
        with self._syncing():
            self._drain(builder)
        if self._steps:
            self._draft.mark(layout := builder.flush(), self._ending)
            self._draft.seal(layout, self._header | self._ending)
            self._publish(self._draft.folder)

    def _drain(self, builder: EpisodeBuilder) -> None:
        """Writes all that is queued. It adds a mark every `MARK_S` of robot time or wall time."""
        due, marked_steps = math.inf, 0
        while True:
            try:
                write = self._queue.get(timeout=None if due == math.inf else MARK_S / 2)
            except queue.Empty:
                pass
            else:
                if write is None:
                    return
                write(builder)
                due = min(due, time.monotonic() + MARK_S)
            unmarked_s = (self._steps - marked_steps) / self._spec.rate_hz
            if unmarked_s >= MARK_S or time.monotonic() >= due:
                self._draft.mark(builder.flush())
                due, marked_steps = math.inf, self._steps
                self._warn_if_behind()

    def _warn_if_behind(self) -> None:
        behind_s = (self._appended - self._steps) / self._spec.rate_hz
        if behind_s > 1 and not self._patient and not self._warned:
            self._warned = True
            _log.warning("Recording is %.1f s behind the robot. A crash would lose that.", behind_s)

    @contextlib.contextmanager
    def _syncing(self) -> Iterator[None]:
        """Syncs on a thread of its own, so that a slow disk does not hold up the encoder."""
        done = threading.Event()

        def sync() -> None:
            try:
                while not done.wait(_SYNC_S):
                    self._draft.sync()
            except OSError as error:
                self._error = error

        thread = threading.Thread(target=sync, name="episode syncer", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _write(self, builder: EpisodeBuilder, step: Step) -> None:
        seen = step.observation
        values = {JOINTS: seen.joints, **seen.images, **seen.signals}
        for name in (JOINTS, *self._spec.camera_names):
            if name not in values:
                raise InputError(f"The spec has the sensor {name}, but an observation lacks it.")
        for missed in seen.missed:
            self._row(builder, *missed)
        rows = [
            self._row(builder, name, values[name], seen.capture_times.get(name, seen.time))
            if name in values
            else next(reversed(known.values()), -1)
            for name, known in self._rows.items()
        ]
        builder.add_steps("time", [seen.time], np.float64)
        builder.add_steps("reading", [rows], np.int32)
        builder.add_steps("actor", [step.actor], np.uint8)
        builder.add_steps("hold", [step.hold], np.uint8)
        if self._spec.action is not None:
            for name in ("proposed", "executed", "target"):
                builder.add_steps(name, [self._action(getattr(step, name))], np.float64)
        if step.snapshot is not None:
            builder.add_steps("snapshot", [step.snapshot], np.float64)
        if step.decisions:
            builder.add_lines(DECISIONS, step.decisions)
        if step.review is not None:
            builder.add_lines(REVIEWS, [(self._steps, *step.review)])
        self._steps += 1
        if self._patient:
            self._room.release()

    def _row(self, builder: EpisodeBuilder, sensor: str, value: ArrayLike, time: float) -> int:
        """Stores a reading once, however often a sensor slower than the loop repeats it."""
        known = self._rows[sensor]
        if time not in known:
            builder.add_values(sensor, np.asarray(value)[None])
            known[time] = builder.add_times(sensor, [time])
            if len(known) > _REMEMBERED_READINGS:
                del known[next(iter(known))]
        return known[time]

    def _action(self, action: Floats | None) -> Floats:
        return np.full(len(self._spec.action_names), np.nan) if action is None else action
