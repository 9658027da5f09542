"""Sends a stored episode's commands to a robot again, and measures the differences."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from robot_cl.control import ControlLoop
from robot_cl.control.approach import Follower, approach
from robot_cl.control.buffer import EPSILON_S
from robot_cl.control.physical import check_not_stopped
from robot_cl.core import JOINTS, Clock, Floats, Hold, InputError, Restorable, Robot
from robot_cl.core.abilities import Arrangeable, TracksObjects, warnings_of
from robot_cl.core.matching import match_robot
from robot_cl.core.settings import between, checked
from robot_cl.store import Episode, EpisodeStore

SNAPSHOTS = "steps/snapshot"
_MAX_HELD_S = 2.0
_SETTLE_S = 0.5
_MAX_BRANCHINGS = 100

Speed = Annotated[float, between(0.01, 4)]
"""Recorded seconds per second. The robot's speed limits still apply."""


@dataclass(frozen=True)
class Errors:
    """The differences from the recording, by step. A step that a fast replay skipped is NaN."""

    joints: Floats
    """(steps, joints), in the joints' own units."""
    objects: dict[str, Floats]
    """(steps,) for each object, in metres. It is empty unless a simulator's state was stored."""


@checked()
class Playback:
    """Plays one episode on a robot that has been reset to the episode's task."""

    def __init__(self, episode: Episode, robot: Robot, clock: Clock, speed: Speed = 1.0) -> None:
        check_replayable(episode)
        spec = episode.spec
        self._episode, self._robot, self._clock, self._speed = episode, robot, clock, speed
        self._match = match_robot(replace(spec, cameras=()), robot.spec, "the episode")
        self._commands = episode.read("steps/executed")[:, np.argsort(self._match.actions)]
        self._sent = np.flatnonzero(np.isfinite(self._commands).all(axis=1))
        self._joints = episode.seen(JOINTS)
        self._relative = spec.action is not None and spec.action.mode == "relative"
        if self._relative and speed != 1:
            raise InputError("This episode's actions are relative, so it needs speed=1.")
        self.exact = isinstance(robot, Restorable) and SNAPSHOTS in episode.layout.arrays
        self._times = episode.read("steps/time") if self.exact else _without_waits(episode)
        same_pace = speed == 1 and math.isclose(spec.rate_hz, robot.spec.rate_hz)
        self._by_step = self._relative or (self.exact and same_pace)

    def go_to(self, step: int, cancelled: Callable[[], bool] = lambda: False) -> Floats | None:
        """Restores a step, or else replays up to it. Returns the command that is then in force."""
        if not self.exact:
            return self._play(step, cancelled)[1]
        self._restore(self._episode.read(SNAPSHOTS)[step])
        before = self._sent[self._sent < step]
        return None if self._relative or not len(before) else self._commands[before[-1]]

    def play(self, cancelled: Callable[[], bool] = lambda: False) -> Errors:
        """Plays the whole episode, or until `cancelled` returns true."""
        seen: dict[int, dict[str, Any]] = {}
        robot = self._robot
        poses = robot.object_poses if self.exact and isinstance(robot, TracksObjects) else dict
        joints, _ = self._play(
            self._episode.steps - 1, cancelled, lambda step: seen.setdefault(step, poses())
        )
        objects: dict[str, Floats] = {
            name: np.full(len(joints), np.nan) for name in seen.get(0, {})
        }
        if objects:
            snapshots = self._episode.read(SNAPSHOTS)
            for step in seen:
                self._restore(snapshots[step])
                for name, pose in poses().items():
                    objects[name][step] = math.dist(pose[:3], seen[step][name][:3])
        return Errors(joints, objects)

    def _play(
        self,
        last: int,
        cancelled: Callable[[], bool],
        on_step: Callable[[int], object] = lambda step: None,
    ) -> tuple[Floats, Floats | None]:
        """Plays until it observes step `last`. Returns the joint errors and the last command."""
        robot, clock, times, follower = self._robot, self._clock, self._times, Follower()
        loop = ControlLoop(robot, clock, self._episode.labels.instruction, teacher=follower)
        self._go_to_start(loop, cancelled)
        errors, command = np.full(self._joints.shape, np.nan), None
        step, moment, held_s, began = 0, times[0], 0.0, clock.now()
        try:
            while not cancelled():
                seen = loop.sense()
                recorded = [np.interp(moment, times, column) for column in self._joints.T]
                error = np.abs(seen.joints[self._match.joints] - recorded)
                errors[step] = np.fmax(errors[step], error)
                on_step(step)
                if step >= last:
                    break
                follower.action = self._command(step, moment)
                done = loop.act(seen)
                check_not_stopped(robot)
                command = command if done.executed is None else done.executed
                if done.hold == Hold.STALE_OR_BROKEN_SENSOR:
                    # The recording waits too, so that no part of it is skipped.
                    held_s, began = self._held(held_s), began + 1 / robot.spec.rate_hz
                    loop.wait()
                elif self._by_step:
                    step, moment, held_s = step + 1, times[step + 1], 0.0
                    clock.sleep_until(began + (moment - times[0]))
                else:
                    moment, held_s = min(moment + self._speed / robot.spec.rate_hz, times[last]), 0
                    step = int(times.searchsorted(moment + EPSILON_S)) - 1
                    loop.wait()
        finally:
            loop.stop()
        return errors, None if self._relative else command

    def _go_to_start(self, loop: ControlLoop, cancelled: Callable[[], bool]) -> None:
        episode, robot = self._episode, self._robot
        if self.exact:
            self._restore(episode.read(SNAPSHOTS)[0])
            if not self._relative:  # A branch begins with the arm under way.
                loop.resume(self._commands[self._sent[0]])
        elif episode.origin.parent:  # A direct move to a branch's start would ignore the objects.
            earlier = Playback(_parent_of(episode), robot, self._clock, self._speed)
            if (command := earlier.go_to(episode.origin.parent["step"], cancelled)) is not None:
                loop.resume(command)
        elif episode.origin.start and isinstance(robot, Arrangeable):
            robot.arrange(**episode.origin.start)
        elif not self._relative:
            first = self._joints[np.isfinite(self._joints).all(axis=1).argmax()].tolist()
            named = zip(episode.spec.joint_names, first, strict=True)
            pose = {name: at for name, at in named if name in robot.spec.action_names}
            approach(robot, self._clock, pose, cancelled)

    def _command(self, step: int, moment: float) -> Floats | None:
        if self._by_step:
            return self._commands[step] if np.isfinite(self._commands[step]).all() else None
        if (place := int(self._sent.searchsorted(step, "right")) - 1) < 0:
            return None
        now = self._sent[place]
        command: Floats = self._commands[now]
        if self._speed < 1 and place:
            # Slowed down, each command is reached gradually, not in a jerk and a pause.
            share = (moment - self._times[now]) * self._episode.spec.rate_hz / (1 - self._speed)
            before = self._commands[self._sent[place - 1]]
            command = before + (command - before) * min(max(share, 0), 1)
        return command

    def _held(self, held_s: float) -> float:
        if held_s > _MAX_HELD_S:
            causes = "; ".join(warnings_of(self._robot)) or "a sensor has failed"
            raise InputError(f"The replay is cut short: {causes}. Check the robot's cables.")
        return held_s + 1 / self._robot.spec.rate_hz

    def _restore(self, snapshot: Floats) -> None:
        assert isinstance(self._robot, Restorable)
        self._robot.restore(snapshot)


def _without_waits(episode: Episode) -> Floats:
    """Returns the steps' times, with each wait for a teacher cut to what lets the arm settle."""
    waits = episode.read("steps/hold")[1:] == Hold.WAITING_FOR_TEACHER
    waited = waits.cumsum() - np.maximum.accumulate(np.where(waits, 0, waits.cumsum()))
    gaps = np.diff(episode.read("steps/time")).clip(0)
    return np.append(0, np.where(waited > _SETTLE_S * episode.spec.rate_hz, 0, gaps).cumsum())


def root_of(episode: Episode) -> Episode:
    """Returns the episode in whose first scene a branch, or a branch of a branch, began."""
    for _ in range(_MAX_BRANCHINGS):
        if not episode.origin.parent:
            return episode
        episode = _parent_of(episode)
    raise InputError(f"This branch is over {_MAX_BRANCHINGS} deep. Replay {episode.id} instead.")


def _parent_of(episode: Episode) -> Episode:
    assert episode.origin.parent is not None
    store, parent = EpisodeStore(episode.folder.parent), episode.origin.parent["episode"]
    if parent not in store.ids():
        raise InputError(
            f"Episode {episode.id} is a branch of episode {parent}, which is not in this "
            "workspace. Pull it, or choose another episode."
        )
    return store.get(parent)


def check_replayable(episode: Episode) -> None:
    if not episode.usable.get("executed"):
        raise InputError(f"Episode {episode.id} has no commands to replay.")


def lead_in(
    episode: Episode,
    step: int,
    speed: float,
    robot: Robot,
    clock: Clock,
    cancelled: Callable[[], bool],
) -> Floats | None:
    """Brings a robot to a step. With three arguments bound, this is an attempt's `lead_in`."""
    return Playback(episode, robot, clock, speed).go_to(step, cancelled)
