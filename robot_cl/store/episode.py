"""One stored episode: what is fixed about it, its labels, and access to its arrays."""

import contextlib
import functools
import itertools
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robot_cl.core import JOINTS, Actor, Decision, Floats, Query, Review, Spec, unknown_name
from robot_cl.store import arrays
from robot_cl.store.arrays import METADATA, PIECE_BYTES
from robot_cl.store.files import DamagedError, read_json, unstamped
from robot_cl.store.layout import DECISIONS, REVIEWS, Layout, sensor_path
from robot_cl.store.records import BranchPoint, ImportedFrom, Judgement, SequenceStep, Start, Trial
from robot_cl.store.track import Track
from robot_cl.store.video import Codec, Packet

Rows = NDArray[np.intp]

GAP_PERIODS = 2.5
"""A step that comes more than this many periods after the last follows a gap.

A single tick that was lost to an overrun is not a gap."""


@dataclass(frozen=True)
class Labels:
    """The facts about an episode that may be changed after it is recorded."""

    task: str
    instruction: str
    success: bool | None = None
    """None until a simulator or a person has judged it."""
    retired: bool = False
    judgement: Judgement | None = None
    """A reward model's verdict, which is kept apart from `success`."""
    former_tasks: list[str] | None = None
    """Earlier names of its task, by which a version finds a renamed one."""
    goal: str | None = None
    """A digest of the goal that it counts for since a person judged or moved it."""

    @property
    def judged(self) -> Judgement | None:
        """The judgement, unless the instruction has been changed since."""
        if self.judgement and self.judgement.get("instruction") not in (None, self.instruction):
            return None
        return self.judgement

    @property
    def outcome(self) -> bool | None:
        """The `success` label, or else the reward model's verdict, or else None."""
        if self.success is None and self.judged is not None:
            return bool(self.judged["success"])
        return self.success


@dataclass(frozen=True)
class Origin:
    """How an episode came about."""

    kind: str
    """"demonstration", "rollout", or "correction" if a teacher could step in."""
    task: str
    """The task that the robot was reset to, whatever the episode is labelled later."""
    number: int = 0
    """Its place among the episodes of its kind and task."""
    seed: int | None = None
    """The seed that the robot was reset with."""
    held_out: bool = False
    """Whether it is never trained on, so that the gate can test on it."""
    version: str | None = None
    teacher: str | None = None
    robot: str | None = None
    robot_settings: dict[str, Any] = field(default_factory=dict)
    simulated: bool = False
    imported: ImportedFrom | None = None
    """Where it came from, if it was imported."""
    led: bool = False
    """Whether a person teleoperated the robot."""
    calibration: dict[str, Any] | None = None
    """The calibration of a physical arm, by joint."""
    start: Start | None = None
    """The start state on a physical robot, if that reports the poses of objects."""
    trial: Trial | None = None
    """Set if it was part of an evaluation on the robot."""
    parent: BranchPoint | None = None
    """Set if it is a branch of another episode."""
    simulator: str | None = None
    """The name and release of the simulator, which an exact replay needs."""
    practice: str | None = None
    """The run of `practice` that it belongs to."""
    sequence: SequenceStep | None = None
    """Set if it was part of a `run` of several tasks."""
    linger_s: float = 0.0
    """Seconds that it was to continue after its goal, to show a reward model the done state."""
    version_created: str | None = None
    """When its `version` was made, which identifies that under any name."""
    robot_class: str | None = None
    """The robot's class. It is compared with the installed configs, and never imported."""
    goal: str | None = None
    """A digest of the goal that its task had when it was recorded."""
    unattended: bool = False
    """Whether it began and ended with nobody at the controls."""


def is_held_out(number: int) -> bool:
    """Returns whether the episode with this number is held out for the gate.

    That is one in ten, and an early extra one, so that even ten demonstrations leave the gate two.
    """
    return number % 10 == 6 or number == 2


@dataclass(frozen=True)
class Episode:
    """A stored episode. Its arrays are read from disk when they are asked for."""

    id: str
    folder: Path
    """The store's folder `episodes`."""
    spec: Spec
    steps: int
    usable: Mapping[str, int]
    """How many `usable_steps` it has with each kind of action: "target" and "executed"."""
    created: str
    interrupted: bool
    origin: Origin
    labels: Labels
    left_out: str | None = None
    """Why it is not learned from, if it is a duplicate or shows an earlier goal."""

    @functools.cached_property
    def path(self) -> Path:
        """Its zarr group."""
        return self.folder / self.id

    @property
    def is_usable_demo(self) -> bool:
        """Whether it is a demonstration for behaviour cloning. A model's verdict is ignored."""
        success = not self.unfinished if self.labels.success is None else self.labels.success
        taught = self.origin.kind == "demonstration" and self.spec.action is not None
        return taught and success and self.in_use

    @property
    def unfinished(self) -> bool:
        """Whether it is unjudged, and did not end at its goal as far as anyone can tell."""
        origin = self.origin
        # A simulator that sees the goal labels the episode.
        watched = origin.simulated and (origin.goal or origin.simulator) is not None
        is_cut_short = self.interrupted or watched or (origin.led and origin.unattended)
        return self.labels.success is None and is_cut_short

    @property
    def in_use(self) -> bool:
        """Whether it is in use: not retired, not a duplicate and not of an earlier goal."""
        return not self.labels.retired and self.left_out is None

    @property
    def corrective(self) -> bool:
        """Whether a teacher beside the policy gave or accepted some of its actions."""
        taught = self.origin.kind == "correction" and bool(self.usable.get("target"))
        return taught and self.in_use

    @property
    def hindsight(self) -> bool:
        """Whether the policy, unaided, did another task than it was told, and is labelled so."""
        labels = self.labels
        names = labels.task, *(labels.former_tasks or ())
        moved = self.origin.task not in names and labels.success is True and self.in_use
        by_policy = self.origin.kind != "demonstration" and bool(self.usable.get("executed"))
        return moved and by_policy and not self.interventions()

    @property
    def is_experience(self) -> bool:
        """Whether it is an attempt of the policy's own whose outcome is known."""
        by_policy = self.origin.kind != "demonstration" and bool(self.usable.get("executed"))
        known = self.labels.outcome is not None and self.in_use
        return by_policy and known and not self.hindsight

    @property
    def for_training(self) -> bool:
        is_taught = self.is_usable_demo or self.corrective
        return (is_taught and not self.origin.held_out) or self.hindsight

    @property
    def how_to_skip(self) -> str:
        return f"To go on without it: robot-cl episodes episode={self.id} set_retired=true"

    @property
    def layout(self) -> Layout:
        with self._explained():
            return _layout(self.path, self.created)

    def former_tasks_after(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the `former_tasks` that go with these changes, if they rename its task.

        Moving a rollout is not a rename if the rollout had failed, or gets a new success label.
        """
        labels = self.labels
        if changes.get("task", labels.task) == labels.task:
            return {}
        rejudged = (
            labels.success is False or changes.get("success", labels.success) != labels.success
        )
        if rejudged and self.origin.kind != "demonstration":
            return {}
        return {"former_tasks": sorted({*(labels.former_tasks or ()), labels.task})}

    def verify(self) -> None:
        """Reads every byte of its data, and raises if any is not as it was written."""
        with self._explained():
            read_layout(self.path).verify(self.path)

    def read(self, array: str) -> NDArray[Any]:
        """Returns an array by its path in the group, such as "steps/executed"."""
        if array not in (known := self.layout.arrays):
            raise unknown_name("array", array, known)
        with self._explained():
            return arrays.read(self.path / array, known[array])

    def decisions(self) -> list[Decision]:
        """Returns what the scheduler decided about its requests, if it had one."""
        return [Decision(*line) for line in self._lines(DECISIONS)]

    def reviews(self) -> dict[int, Review]:
        """Returns what became of the policy's plans, by step, if a teacher could be asked."""
        return {
            step: Review(score, uncertainty, Query(query), *more)
            for step, score, uncertainty, query, *more in self._lines(REVIEWS)
        }

    def interventions(self) -> list[range]:
        """Returns the steps of each intervention, in which a teacher replaced the policy."""
        if self.origin.kind != "correction":
            return []
        actors = self.read("steps/actor")
        moved = np.flatnonzero(actors != Actor.HOLD)  # A hold does not end a stretch.
        edges = np.flatnonzero(np.diff(actors[moved] == Actor.TEACHER, prepend=False, append=False))
        return [range(int(moved[a]), int(moved[b - 1]) + 1) for a, b in edges.reshape(-1, 2)]

    def usable_steps(self, actions: str = "target") -> Rows:
        """Returns the steps whose joints and actions of that kind are all finite."""
        if self.spec.action and self.usable.get(actions) == self.steps:  # Saves three reads.
            return np.arange(self.steps)
        return usable_steps(self.read, actions) if self.spec.action else np.empty(0, np.intp)

    def follows(self) -> NDArray[np.bool_]:
        """Marks the steps that follow the one before with no gap in time. The first does not."""
        periods = np.diff(self.read("steps/time"), prepend=-np.inf) * self.spec.rate_hz
        return np.asarray((periods >= 0) & (periods <= GAP_PERIODS))

    def times(self, sensor: str) -> Floats:
        """Returns the capture time of each of a sensor's readings."""
        return self.read(f"{self._group(sensor)}/time")

    def count(self, sensor: str) -> int:
        """Returns how many readings a sensor has."""
        return self.layout.arrays[f"{self._group(sensor)}/time"].rows

    def rows_seen(self, sensor: str) -> Rows:
        """Returns which reading each step saw, or -1 before a signal's first."""
        self._group(sensor)
        return self.read("steps/reading")[:, self.spec.sensor_names.index(sensor)].astype(np.intp)

    def seen(self, sensor: str, steps: Rows | None = None) -> NDArray[Any]:
        """Returns what a sensor showed at these steps, or at all. Zeros until its first reading."""
        rows = self.rows_seen(sensor) if steps is None else self.rows_seen(sensor)[steps]
        distinct, places = np.unique(rows[rows >= 0], return_inverse=True)
        pieces = [*self.readings(sensor, distinct)] if len(distinct) else []
        dtype = pieces[0].dtype if pieces else np.float64
        values = np.zeros((len(rows), *self.spec.sensor_shapes[sensor]), dtype)
        if pieces:
            values[rows >= 0] = np.concatenate(pieces)[places]
        return values

    def readings(
        self, sensor: str, rows: Rows | None = None, halve: bool = False
    ) -> Iterator[NDArray[Any]]:
        """Yields these ascending readings of a sensor, or all, a few megabytes at a time.

        With `halve`, a camera that is stored as video comes at half its height and width.
        """
        rows = np.arange(self.count(sensor)) if rows is None else rows
        if (track := self._track(sensor)) is None:
            path = f"{self._group(sensor)}/values"
            values = self.layout.arrays[path]
            with self._explained():
                yield from arrays.read_rows(self.path / path, values, rows)
            return
        together = max(PIECE_BYTES // (3 * track.height * track.width), 1)
        with self._explained():
            for some in itertools.batched(track.images(rows.tolist(), halve), together):
                yield np.stack(some) if len(some) > 1 else some[0][None]

    def codec(self, sensor: str) -> Codec | None:
        """Returns how a camera is encoded, or None if it is a plain array."""
        return track.codec if (track := self._track(sensor)) else None

    def packets(self, sensor: str) -> Iterator[Packet]:
        """Yields a camera's video as it is stored, in decoding order."""
        if track := self._track(sensor):
            with self._explained():
                yield from track.packets()

    def _lines(self, log: str) -> list[list[Any]]:
        text = self.read(log).tobytes() if log in self.layout.arrays else b""
        return [json.loads(line) for line in text.splitlines()]

    def _track(self, sensor: str) -> Track | None:
        if sensor not in self.spec.camera_names:
            self._group(sensor)
            return None
        return self._tracks.get(sensor)

    @functools.cached_property
    def _tracks(self) -> dict[str, Track]:
        layout, tracks = self.layout, {}
        for camera in self.spec.cameras:
            group = sensor_path(camera.name)
            if codec := layout.groups[group].get("codec"):
                tracks[camera.name] = Track(
                    f"{self.path}/{group}",
                    Codec.from_json(codec),
                    layout.arrays[f"{group}/index"],
                    camera.height,
                    camera.width,
                )
        return tracks

    def _group(self, sensor: str) -> str:
        if sensor not in self.spec.sensor_names:
            raise unknown_name("sensor", sensor, self.spec.sensor_names)
        return sensor_path(sensor)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except DamagedError as error:
            if not self.path.exists():
                raise DamagedError(f"Episode {self.id} is gone. Start again without it.") from error
            raise DamagedError(
                f"Episode {self.id} is damaged: {error} `robot-cl check` verifies all the others. "
                f"{self.how_to_skip}"
            ) from error


def usable_steps(read: Callable[[str], NDArray[Any]], actions: str) -> Rows:
    joints = read(f"{sensor_path(JOINTS)}/values")[read("steps/reading")[:, 0]]
    values = np.hstack([joints, read(f"steps/{actions}")])
    return np.flatnonzero(np.isfinite(values).all(axis=1))


def read_attributes(group: Path) -> dict[str, Any]:
    """Returns a zarr group's attributes, verified."""
    metadata = read_json(group / METADATA)
    attributes = metadata.get("attributes") if isinstance(metadata, dict) else None
    fields = unstamped(attributes, group / METADATA)
    if (metadata.get("zarr_format"), metadata.get("node_type")) != (3, "group"):
        raise DamagedError(f"{group / METADATA} is not that of a zarr v3 group.")
    return fields


def read_layout(group: Path) -> Layout:
    try:
        return Layout.from_json(read_attributes(group)["layout"])
    except (KeyError, TypeError) as error:
        raise DamagedError(f"{group / METADATA} does not describe an episode.") from error


@functools.lru_cache(maxsize=64)
def _layout(group: Path, created: str) -> Layout:
    """Caches `read_layout`. `created` tells apart episodes that have had the same path."""
    return read_layout(group)


def steps_back(history: int, stride: float) -> Rows:
    """Returns how far back each moment of a history lies, oldest first, `stride` steps apart."""
    return np.rint(stride * np.arange(history)[::-1]).astype(np.intp)
