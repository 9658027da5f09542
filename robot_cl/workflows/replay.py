"""The `replay` verb."""

import contextlib
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from robot_cl import config
from robot_cl.config import Config
from robot_cl.control.physical import check_not_stopped, clock_of
from robot_cl.core import Controls, InputError, SimClock, WallClock, check_range
from robot_cl.evaluate.film import video_of
from robot_cl.learn.loading import policy_maker
from robot_cl.rollout.backends import check_understood
from robot_cl.rollout.branching import branch, is_restorable, scene_note, scene_of
from robot_cl.rollout.episode import closing
from robot_cl.rollout.limits import with_time_for
from robot_cl.rollout.operator import check_may_start_alone
from robot_cl.rollout.playback import Errors, Playback, check_replayable
from robot_cl.rollout.recording import at_the_terminal, stored_episodes, with_recording
from robot_cl.rollout.robots import check_fits, is_simulator, recorded_simulator, rollout_config
from robot_cl.rollout.runner import roll_out_quietly
from robot_cl.store import Episode, Origin
from robot_cl.store.files import write_atomically
from robot_cl.teaching.teachers import is_person, open_controls, with_person, with_time_to_teach
from robot_cl.workspace.calibrations import check_calibration
from robot_cl.workspace.episode_rows import EpisodeRow, episode_rows
from robot_cl.workspace.instructions import as_learned
from robot_cl.workspace.workspace import DEFAULT, Workspace

_EXACT, _PHYSICAL = 1e-6, 0.1
# LeRobot's -100..100 and its gripper's percent are taken to span half a turn.
_RAD_PER = {"rad": 1.0, "deg": math.pi / 180, "legacy_deg": math.pi / 180}
_RAD_PER |= {"normalized": math.pi / 200, "percent": math.pi / 100, "fraction": math.pi}
_RAD_PER |= {"m": 5.0, "mm": 0.005}  # As at the end of a 20 cm arm.
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Divergence:
    step: int
    name: str
    """Of the joint or object."""
    error: float
    unit: str


@dataclass(frozen=True)
class Replayed:
    episode: str
    video: Path | None = None
    max_joint_error: float | None = None
    """In radians, if it was re-executed."""
    max_object_error: float | None = None
    """In metres, if the simulator's state was stored."""
    diverged: Divergence | None = None
    episodes: list[EpisodeRow] = field(default_factory=list)
    """The branch, and any try of it that was redone."""

    def __str__(self) -> str:
        lines = [f"Video: {self.video}"] if self.video else []
        if self.max_joint_error is not None:
            lines.append(f"Re-executed. The largest joint error is {self.max_joint_error:.2g} rad.")
            first = self.diverged
            lines.append(
                f"It first diverges at step {first.step}: {first.name} is {first.error:.2g} "
                f"{first.unit} off."
                if first
                else "It never diverges."
            )
        for row in self.episodes:
            ended = {True: "succeeded", False: "failed", None: "is unjudged"}[row.success]
            lines.append(f"The branch {row.id} {'was redone' if row.retired else ended}.")
        return "\n".join(lines) or "No branch was recorded."


def replay(
    episode: str,
    *,
    robot: str | None = None,
    speed: float = 1.0,
    tolerance: float | None = None,
    video: bool = True,
    to: str | Path | None = None,
    step: int | None = None,
    teacher: str | None = None,
    version: str | None = None,
    new_words: bool = False,
    unattended: bool = False,
    controls: Controls | None = None,
    device: str = "auto",
    workspace: str | Path = DEFAULT,
    overrides: Sequence[str] = (),
) -> Replayed:
    """Plays an episode back: writes its video, and executes its actions again.

    With step=, it records a branch, which is a new episode that starts at that step. A simulated
    episode runs in the simulator that recorded it. For any other episode, no robot moves unless you
    give robot=.

    Args:
        episode: The id of the episode.
        robot: A robot config's name or YAML file. A physical robot first moves slowly to the
            episode's first pose.
        speed: The playback speed, from 0.01 to 4, where 1 is the recorded speed. The robot's speed
            limits still apply.
        tolerance: The error, in radians, above which the playback counts as diverged. The default
            is 0.1, or 1e-6 when the simulator is restored and speed is 1.
        video: With false, no video is written.
        to: The video file to write. By default, it goes in the workspace's folder `reports`.
        step: Goes to this step, counted from 0, and records a new episode from there.
        teacher: The teacher who acts in the branch: keyboard, gamepad, scripted, a leader arm's
            config or a YAML file.
        version: The version that acts in the branch, or to which a person may hand control back.
            Without teacher=, the default is the current version.
        new_words: With true, the version may act in the branch even if it has not learned the
            episode's task.
        unattended: With true, a physical robot may start even if there is no terminal in which to
            ask you first.
        controls: The controls that a person uses, in place of those in the teacher's config.
        device: The device for a LeRobot policy. auto chooses the first available of cuda, mps and
            cpu.
        overrides: Hydra overrides, such as robot.arm=worn_arm.xml.
    """
    check_range("speed", speed, 0.01, 4)
    check_range("tolerance", 0 if tolerance is None else tolerance, 0, 100)
    opened = Workspace(workspace)
    found = opened.store.get(episode)
    for_teacher = config.within(overrides, "teacher")
    overrides = [word for word in overrides if teacher is None or word not in for_teacher]
    part = None
    if robot is not None:
        part = config.compose(overrides, robot=robot)["robot"]
    elif is_restorable(found):
        part = recorded_simulator(found, overrides)
    elif overrides or step is not None:
        raise InputError(f"Episode {episode} holds no simulator's state. Say which robot= to use.")

    if step is not None:
        assert part is not None
        who = config.compose(for_teacher, teacher=teacher)["teacher"] if teacher else None
        stored = _branch(
            opened, found, step, speed, part, who, version, controls, device, unattended, new_words
        )
        return Replayed(episode, episodes=episode_rows(stored))
    if teacher is not None or version is not None:
        raise InputError("teacher= and version= are for a branch. Add step=, to say where from.")

    if robot is not None:
        check_replayable(found)
    result = Replayed(episode, _write_video(opened, found, speed, to) if video else None)
    if part is not None and found.usable.get("executed"):
        return _execute(opened, found, part, speed, tolerance, result, unattended)
    if result.video is None:
        raise InputError(f"No video was made of {episode}. To re-execute it, add robot=.")
    return result


def _write_video(
    workspace: Workspace, episode: Episode, speed: float, to: str | Path | None
) -> Path | None:
    if not episode.spec.cameras:
        _log.warning("Episode %s has no cameras, so there is no video.", episode.id)
        return None
    path = Path(to or workspace.path / "reports" / f"{episode.id}.mp4").expanduser().absolute()
    if to is not None and (path.suffix.lower() != ".mp4" or path.exists()):
        raise InputError(f"to={to} must name a new .mp4 file.")
    write_atomically(path, video_of(episode, speed))
    return path


def _execute(
    workspace: Workspace,
    episode: Episode,
    part: Config,
    speed: float,
    tolerance: float | None,
    result: Replayed,
    unattended: bool,
) -> Replayed:
    task = scene_of(workspace, episode)
    # Starting at the recorded time, every tick falls on the very same float.
    given = SimClock(episode.read("steps/time")[0]) if is_simulator(part) else WallClock()
    with contextlib.ExitStack() as stack:
        robot = closing(stack, part(clock=given))
        check_calibration(workspace.path, getattr(robot, "calibration", None))
        playback = Playback(episode, robot, clock := clock_of(robot, given), speed)
        check_not_stopped(robot)
        if operator := at_the_terminal(robot, clock):
            operator.expect(task)
            operator.prepare(scene_note(episode))
        elif not unattended:
            check_may_start_alone(robot)
        robot.reset(task, episode.origin.seed or 0)
        errors = playback.play(operator.cancelled) if operator else playback.play()
        if operator and operator.cancelled():
            _log.warning("The replay was ended early, so its errors cover only a part.")
    if tolerance is None:
        tolerance = _EXACT if playback.exact and speed == 1 else _PHYSICAL
    result = _measured(episode, errors, tolerance, result)
    then, now = episode.origin.simulator, getattr(robot, "simulator", None)
    if result.diverged and playback.exact:
        if then != now:
            _log.warning("It was recorded with %s, and this is %s.", then, now)
        settings = episode.origin.robot_settings
        if other := {k: v for k, v in settings.items() if part.settings.get(k) != v}:
            _log.warning("It was recorded with other robot settings: %s", other)
    return result


def _measured(episode: Episode, errors: Errors, tolerance: float, result: Replayed) -> Replayed:
    joints = episode.spec.joints
    names = [(joint.name, joint.unit) for joint in joints] + [(n, "m") for n in errors.objects]
    own = np.nan_to_num(np.column_stack([errors.joints, *errors.objects.values()]))
    radians = own * [_RAD_PER.get(unit, 1.0) for _, unit in names]
    diverged = None
    if len(steps := np.flatnonzero((radians > tolerance).any(axis=1))):
        name, unit = names[column := int(radians[steps[0]].argmax())]
        diverged = Divergence(int(steps[0]), name, float(own[steps[0], column]), unit)
    return replace(
        result,
        max_joint_error=float(radians[:, : len(joints)].max()),
        max_object_error=float(own[:, len(joints) :].max()) if errors.objects else None,
        diverged=diverged,
    )


def _branch(
    workspace: Workspace,
    parent: Episode,
    step: int,
    speed: float,
    robot: Config,
    teacher: Config | None,
    version: str | None,
    controls: Controls | None,
    device: str,
    unattended: bool,
    new_words: bool,
) -> list[Episode]:
    task = workspace.task(parent.labels.task, parent.labels.instruction)
    rollout = rollout_config(robot, unattended=unattended)
    origin = Origin("rollout" if teacher is None else "correction", task.name)
    if teacher is None or version is not None:
        chosen = workspace.version(version)
        check_fits(robot, chosen.spec)
        task = with_time_for(as_learned(workspace, chosen, task), chosen)
        if not new_words:
            check_understood(workspace, [chosen], task.instruction)
        origin = replace(origin, version=chosen.name)
        rollout = replace(rollout, policy=policy_maker(workspace.versions, chosen, device))
    if teacher is not None:
        task = with_time_to_teach(task, teacher)
        origin = replace(origin, teacher=teacher.name, led=is_person(teacher))
    attempt = branch(parent, step, task, rollout.simulator, speed)
    with contextlib.ExitStack() as stack:
        rollout = replace(rollout, teacher=teacher, operator=at_the_terminal)
        if teacher is not None and origin.led:
            controls = controls or open_controls(stack, teacher, needed=True)
            assert controls is not None
            rollout, supervisor = with_person(
                stack, rollout, teacher, controls, alone=version is None
            )
            supervisor.begins_driving = True
        [number] = stack.enter_context(workspace.store.numbers(origin.kind, task.name, 1))
        work = with_recording(workspace, rollout, robot, origin), [replace(attempt, number=number)]
        [outcomes] = roll_out_quietly([work], 1, lambda count: None)
    return stored_episodes(workspace, outcomes)
