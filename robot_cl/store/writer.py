"""Streams one episode to disk from a background thread."""

import dataclasses
import datetime
import queue
import secrets
import threading
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import JOINTS, Floats, Spec, Step
from robot_cl.store.arrays import ArrayWriter, write_group
from robot_cl.store.episode import Labels, Origin, sensor_path
from robot_cl.store.files import publish, stamped


class EpisodeWriter:
    """Builds an episode under `drafts` and moves it into `episodes` once it is whole and synced.

    Only `wait` blocks, so the control loop never waits for the disk.
    """

    def __init__(
        self, episodes: Path, drafts: Path, spec: Spec, labels: Labels, origin: Origin
    ) -> None:
        self._created = datetime.datetime.now(datetime.UTC)
        self.id = f"{self._created:%Y%m%d-%H%M%S}-{secrets.token_hex(4)}"
        self._draft, self._final = drafts / self.id, episodes / self.id
        self._spec, self._labels, self._origin = spec, labels, origin
        self._interrupted = False
        self._arrays: dict[str, ArrayWriter] = {}
        self._captured: dict[str, float] = {}
        self._error: Exception | None = None
        self._queue: queue.SimpleQueue[Step | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="episode writer", daemon=True)
        self._thread.start()

    def append(self, step: Step) -> None:
        """Queues a step. Raises if writing has failed, so that no one performs for a full disk."""
        if self._error is not None:
            raise self._error
        self._queue.put(step)

    def finish(self, success: bool | None, interrupted: bool = False) -> None:
        """Ends the episode. One without steps is not stored."""
        self._labels = dataclasses.replace(self._labels, success=success)
        self._interrupted = interrupted
        self._queue.put(None)

    def wait(self) -> None:
        """Returns once the finished episode is safely in the store."""
        self._thread.join()
        if self._error is not None:
            raise self._error

    def _work(self) -> None:
        try:
            while (step := self._queue.get()) is not None:
                self._write(step)
            if self._arrays:
                self._commit()
        except Exception as error:
            self._error = error

    def _write(self, step: Step) -> None:
        observation = step.observation
        sensors = {JOINTS: np.asarray(observation.joints, np.float64)} | {
            name: observation.images[name] for name in self._spec.camera_names
        }
        readings = []
        for name, value in sensors.items():
            # A sensor slower than the loop repeats itself; each reading is stored once.
            group, captured = sensor_path(name), observation.capture_times[name]
            if captured != self._captured.get(name):
                self._captured[name] = captured
                self._add(f"{group}/values", value)
                self._add(f"{group}/time", np.float64(captured))
            readings.append(self._arrays[f"{group}/time"].rows - 1)
        self._add("steps/time", np.float64(observation.time))
        self._add("steps/reading", np.array(readings, np.int32))
        self._add("steps/actor", np.uint8(step.actor))
        self._add("steps/hold", np.uint8(step.hold))
        if self._spec.action is not None:
            self._add("steps/proposed", self._action(step.proposed))
            self._add("steps/executed", self._action(step.executed))
            self._add("steps/target", self._action(step.target))
        if step.snapshot is not None:
            self._add("steps/snapshot", step.snapshot)

    def _action(self, action: Floats | None) -> Floats:
        if action is None:
            return np.full(len(self._spec.action_names), np.nan)
        return np.asarray(action, np.float64)

    def _add(self, path: str, row: NDArray[Any] | np.generic) -> None:
        if path not in self._arrays:
            self._arrays[path] = ArrayWriter(self._draft / path, row.shape, row.dtype)
        self._arrays[path].append(row)

    def _commit(self) -> None:
        steps = self._arrays["steps/time"].rows
        while self._arrays:
            self._arrays.popitem()[1].close()
        for name in self._captured:
            write_group(self._draft / sensor_path(name), {"name": name, "encoding": "raw"})
        write_group(self._draft / "sensors", {})
        write_group(self._draft / "steps", {"sensors": list(self._captured)})
        attributes = {
            "spec": self._spec.to_json(),
            "steps": steps,
            "created": self._created.isoformat(),
            "interrupted": self._interrupted,
            "origin": dataclasses.asdict(self._origin),
            "labels": dataclasses.asdict(self._labels),
        }
        write_group(self._draft, stamped(attributes))
        publish(self._draft, self._final)
