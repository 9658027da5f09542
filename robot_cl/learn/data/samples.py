"""Cuts episodes into samples: a window of history, and a chunk of the actions that follow."""

import contextlib
import math
import os
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import JOINTS, Floats, InputError, Spec
from robot_cl.core.matching import Match, match
from robot_cl.learn.data.idle import busy_steps
from robot_cl.learn.data.selection import Selection
from robot_cl.store.episode import Episode, Rows, steps_back

_CUT_TOGETHER = 4096


class Chunker:
    """Makes fixed-size records, with joints and actions in the order of `spec`.

    A chunk stops at the episode's end, at a gap in time and at a step without an action, and is
    then filled with its last row. A history stops likewise, and is filled with its first.

    In an episode of another rate, a chunk's rows are interpolated, as the control loop would play
    them, and a history takes the nearest steps.

    Args:
        skip_idle: Whether chunks leave out pauses. With None, they do so only in episodes that were
            teleoperated, imported or recorded with the humanlike teacher.

    Attributes:
        samples: The number of samples that it has cut. `paused` of them start in a pause.
    """

    def __init__(
        self, spec: Spec, horizon: int, history: int, skip_idle: bool | None = False
    ) -> None:
        self.samples, self.paused = 0, 0
        self._spec, self._horizon, self._history = spec, horizon, history
        self._skip_idle = skip_idle
        self._matches: dict[Spec, Match] = {}
        self.dtype = np.dtype(
            [
                ("step", np.int32),
                ("behind", np.int32),  # How many rows of the history are real.
                ("ahead", np.int32),  # How many rows of the chunk are real.
                ("steps", np.int32, (history,)),
                ("frames", np.int32, (len(spec.cameras), history)),
                ("joints", np.float32, (history, len(spec.joints))),
                ("actions", np.float32, (horizon, len(spec.action_names))),
                ("past_actions", np.float32, (history - 1, len(spec.action_names))),
            ]
        )

    def columns(self, episode: Episode) -> Match:
        """Returns the episode's columns in the spec's order, or raises if it does not fit."""
        if episode.spec not in self._matches:
            restart = "To leave an outdated version behind, learn with parent=none."
            hint = f"Keep each robot in a workspace of its own. {restart} {episode.how_to_skip}"
            units = [{joint.unit for joint in spec.joints} for spec in (self._spec, episode.spec)]
            if episode.origin.imported and ("unknown" in units[0]) != ("unknown" in units[1]):
                hint = f"Import any data whose units are unknown again, with units=. {restart}"
            action = self._spec.action
            if self.stride(episode) != 1 and action and action.mode != "absolute":
                raise InputError(
                    f"Episode {episode.id} was recorded at {episode.spec.rate_hz:g} Hz, but the "
                    f"policy learns at {self._spec.rate_hz:g} Hz, and relative actions depend "
                    f"on the rate. {hint}"
                )
            name = f"episode {episode.id} of {episode.labels.task}"
            self._matches[episode.spec] = match(self._spec, episode.spec, name, hint)
        return self._matches[episode.spec]

    def stride(self, episode: Episode) -> float:
        """Returns the number of the episode's steps per step of the policy."""
        stride = episode.spec.rate_hz / self._spec.rate_hz
        return 1 if math.isclose(stride, 1, rel_tol=0.01) else stride

    def trajectory(self, selection: Selection) -> tuple[Floats, Floats]:
        """Returns the (steps, A) actions and (steps, J) joints of the selection's whole episode."""
        episode, columns = selection.episode, self.columns(selection.episode)
        if (actions := selection.imitated) is None:
            actions = episode.read(f"steps/{selection.actions}")
        return actions[:, columns.actions], episode.seen(JOINTS)[:, columns.joints]

    def busy(self, episode: Episode, actions: Floats, joints: Floats) -> NDArray[np.bool_]:
        """Returns which steps of the episode's `trajectory` are not part of a pause."""
        own_rate = replace(self._spec, rate_hz=self.stride(episode) * self._spec.rate_hz)
        return busy_steps(own_rate, actions, joints)

    def cut(self, selection: Selection) -> Iterator[NDArray[np.void]]:
        """Yields the selection's records, a few thousand at a time."""
        episode, (actions, joints) = selection.episode, self.trajectory(selection)
        cameras = [episode.spec.sensor_names.index(name) for name in self._spec.camera_names]
        frames = episode.read("steps/reading")[:, cameras]

        follows = episode.follows()
        stops = np.flatnonzero(np.append(~follows | ~np.isfinite(actions).all(axis=1), True))
        starts = np.flatnonzero(~follows | ~np.roll(np.isfinite(joints).all(axis=1), 1))

        stride = self.stride(episode)
        ahead, back = stride * np.arange(self._horizon), steps_back(self._history, stride)
        kept: NDArray[np.bool_] = np.ones(len(actions), bool)
        if self._skip_idle or (self._skip_idle is None and _is_teleoperated(episode)):
            kept = self.busy(episode, actions, joints)
            kept[stops[stops > 0] - 1] = True  # So that no chunk is empty.
        onward = np.flatnonzero(kept)

        chosen = selection.steps()
        self.samples += len(chosen)
        self.paused += int(np.sum(~kept[chosen]))
        for steps in np.array_split(chosen, -(-len(chosen) // _CUT_TOGETHER)):
            first = onward.searchsorted(steps)
            end = onward.searchsorted(stops[stops.searchsorted(steps, "right")])
            start = starts[starts.searchsorted(steps, "right") - 1]
            places = np.minimum(first[:, None] + ahead, end[:, None] - 1)
            before = actions[onward[np.floor(places).astype(np.intp)]]
            after = actions[onward[np.ceil(places).astype(np.intp)]]
            behind = np.maximum(steps[:, None] - back, start[:, None])
            records = np.empty(len(steps), self.dtype)
            records["step"], records["steps"] = steps, behind
            records["ahead"] = (first[:, None] + ahead < end[:, None]).sum(axis=1)
            records["behind"] = (steps[:, None] - back >= start[:, None]).sum(axis=1)
            records["frames"] = frames[behind].transpose(0, 2, 1)
            records["joints"] = joints[behind]
            records["actions"] = before + (places % 1)[..., None] * (after - before)
            past = actions[behind[:, :-1]]
            records["past_actions"] = np.where(np.isfinite(past), past, actions[steps, None])
            yield records


def _is_teleoperated(episode: Episode) -> bool:
    origin = episode.origin
    return bool(origin.imported or origin.teacher == "humanlike" or origin.led)


class Table:
    """Fixed-size records in an unnamed file, so that they take no RAM.

    A record that was never written reads as zeros.
    """

    def __init__(self, folder: Path, dtype: np.dtype[Any]) -> None:
        self._dtype = dtype
        try:
            folder.mkdir(exist_ok=True)  # Not the system's folder, which may be in memory.
            self._descriptor, path = tempfile.mkstemp(prefix=".", dir=folder)
        except OSError:
            self._descriptor, path = tempfile.mkstemp()
        with contextlib.suppress(FileNotFoundError):
            Path(path).unlink()
        weakref.finalize(self, os.close, self._descriptor)

    def write(self, start: int, records: NDArray[Any]) -> None:
        data, offset = memoryview(records.tobytes()), start * self._dtype.itemsize
        while data:
            written = os.pwrite(self._descriptor, data, offset)
            data, offset = data[written:], offset + written

    def read(self, start: int, count: int) -> NDArray[Any]:
        records = np.zeros(count, self._dtype)
        os.preadv(self._descriptor, [records.view(np.uint8).data], start * self._dtype.itemsize)
        return records

    def take(self, rows: Rows) -> NDArray[Any]:
        """Returns records that have all been written."""
        size = self._dtype.itemsize
        pieces = (os.pread(self._descriptor, size, row * size) for row in rows.tolist())
        return np.frombuffer(bytearray().join(pieces), self._dtype)
