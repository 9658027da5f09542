"""The `replay` verb."""

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

from robot_cl import config
from robot_cl.config import Config
from robot_cl.core import Controls, InputError
from robot_cl.core.settings import between, checked
from robot_cl.evaluate.film import write_video
from robot_cl.evaluate.reexecution import Reexecution, reexecute
from robot_cl.rollout.backends import check_understood
from robot_cl.rollout.branching import branch, is_restorable
from robot_cl.rollout.limits import with_time_for
from robot_cl.rollout.playback import Speed, check_replayable
from robot_cl.rollout.recording import stored_episodes, terminal_operator, with_recording
from robot_cl.rollout.robots import check_fits, policy_rollout, recorded_simulator, rollout_config
from robot_cl.rollout.runner import roll_out_quietly
from robot_cl.store import Episode, Origin
from robot_cl.teaching.teachers import is_person, with_person, with_time_to_teach
from robot_cl.workspace.episode_rows import EpisodeRow, episode_rows
from robot_cl.workspace.instructions import as_learned
from robot_cl.workspace.workspace import DEFAULT, Workspace

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Replayed(Reexecution):
    episode: str
    video: Path | None = None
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


@checked()
def replay(
    episode: str,
    *,
    robot: str | None = None,
    speed: Speed = 1.0,
    tolerance: Annotated[float, between(0, 100)] | None = None,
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
    opened = Workspace(workspace)
    found = opened.store.get(episode)
    of_teacher = config.within(overrides, "teacher") if teacher else []
    others = [override for override in overrides if override not in of_teacher]
    robot_config = None
    if robot is not None:
        robot_config = config.compose(others, robot=robot)["robot"]
    elif is_restorable(found):
        robot_config = recorded_simulator(found, others)
    elif others or step is not None:
        raise InputError(f"Episode {episode} holds no simulator's state. Say which robot= to use.")

    if step is not None:
        assert robot_config is not None
        teacher_config = config.compose(of_teacher, teacher=teacher)["teacher"] if teacher else None
        actors = _Actors(teacher_config, controls, version, new_words, device, unattended)
        stored = _record_branch(opened, found, step, speed, robot_config, actors)
        return Replayed(episode, episodes=episode_rows(stored))
    if teacher is not None or version is not None:
        raise InputError(
            "teacher= and version= are for a branch. Add step= to say where it starts."
        )

    if robot is not None:
        check_replayable(found)
    path = _video(opened, found, speed, to) if video else None
    if robot_config is None or not found.usable.get("executed"):
        if path is None:
            raise InputError(f"No video was made of {episode}. To re-execute it, add robot=.")
        return Replayed(episode, path)
    errors = reexecute(
        opened, found, robot_config, speed=speed, tolerance=tolerance, unattended=unattended
    )
    return Replayed(episode, path, **vars(errors))


def _video(
    workspace: Workspace, episode: Episode, speed: float, to: str | Path | None
) -> Path | None:
    if not episode.spec.cameras:
        _log.warning("Episode %s has no cameras, so there is no video.", episode.id)
        return None
    path = Path(to or workspace.path / "reports" / f"{episode.id}.mp4").expanduser().absolute()
    if to is not None and (path.suffix.lower() != ".mp4" or path.exists()):
        raise InputError(f"to={to} must name a new .mp4 file.")
    write_video(episode, speed, path)
    return path


@dataclass(frozen=True)
class _Actors:
    """The keys that say who acts in a branch."""

    teacher: Config | None
    controls: Controls | None
    version: str | None
    new_words: bool
    device: str
    unattended: bool


def _record_branch(
    workspace: Workspace, parent: Episode, step: int, speed: float, robot: Config, actors: _Actors
) -> list[Episode]:
    task, teacher = workspace.task(parent.labels.task, parent.labels.instruction), actors.teacher
    origin = Origin("rollout" if teacher is None else "correction", task.name)
    rollout = rollout_config(robot)
    if teacher is None or actors.version is not None:
        version = workspace.version(actors.version)
        check_fits(robot, version.spec)
        task = with_time_for(as_learned(workspace, version, task), version)
        if not actors.new_words:
            check_understood(workspace, [version], task.instruction)
        origin = replace(origin, version=version.name)
        rollout = policy_rollout(workspace, version, robot, actors.device)
    if teacher is not None:
        task = with_time_to_teach(task, teacher)
        origin = replace(origin, teacher=teacher.name, led=is_person(teacher))
    attempt = branch(parent, step, task, rollout.simulator, speed)
    unattended = actors.unattended
    rollout = replace(rollout, teacher=teacher, operator=terminal_operator, unattended=unattended)
    with contextlib.ExitStack() as stack:
        if teacher is not None and origin.led:
            alone = actors.version is None
            rollout, supervisor = with_person(stack, rollout, teacher, actors.controls, alone)
            supervisor.begins_driving = True
        [number] = stack.enter_context(workspace.store.numbers(origin.kind, task.name, 1))
        work = with_recording(workspace, rollout, robot, origin), [replace(attempt, number=number)]
        [outcomes] = roll_out_quietly([work], 1)
    return stored_episodes(workspace, outcomes)
