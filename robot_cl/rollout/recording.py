"""Stores the episodes of rollouts in the workspace."""

import contextlib
import functools
import logging
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from robot_cl.config import Config
from robot_cl.control.physical import provenance
from robot_cl.core import Clock, Hold, InputError, Physical, Robot, Spec, Task
from robot_cl.parallel import Workers
from robot_cl.rollout.episode import Attempt, Outcome, RolloutConfig
from robot_cl.rollout.operator import Operator, prompter
from robot_cl.rollout.robots import is_simulator, simulator_spec
from robot_cl.rollout.runner import roll_out, roll_out_quietly, start_seed
from robot_cl.store import Episode, EpisodeStore, EpisodeWriter, Labels, Origin
from robot_cl.store.episode import is_held_out
from robot_cl.workspace.calibrations import build_calibrated
from robot_cl.workspace.exclusions import goal_of
from robot_cl.workspace.versions import VersionStore
from robot_cl.workspace.workspace import Workspace

_log = logging.getLogger(__name__)


def record_episodes(
    workspace: Workspace,
    rollout: RolloutConfig,
    robot: Config,
    task: Task,
    origin: Origin,
    *,
    count: int,
    seed: int,
    workers: Workers = None,
) -> list[Episode]:
    """Runs and stores episodes, from start states that follow on from those already stored."""
    if is_simulator(robot):
        simulator_spec(robot)  # Refuses bad settings before anything is written.
    has_controls = rollout.operator is not None
    rollout = with_recording(
        workspace, replace(rollout, operator=rollout.operator or terminal_operator), robot, origin
    )
    with workspace.store.numbers(origin.kind, task.name, count) as numbers:
        attempts = [Attempt(task, start_seed(origin.kind, task.name, seed, n), n) for n in numbers]
        if has_controls:  # A progress bar would draw over what the controls show.
            [outcomes] = roll_out_quietly([(rollout, attempts)], workers)
        else:
            [outcomes] = roll_out([(rollout, attempts)], f"Recording {task.name}", workers)
    return stored_episodes(workspace, outcomes)


def stored_episodes(workspace: Workspace, outcomes: Sequence[Outcome]) -> list[Episode]:
    """Returns the episodes of these outcomes, and warns if the robot often had to hold."""
    _warn_of_holds(outcomes)
    return [workspace.store.get(outcome.episode_id) for outcome in outcomes if outcome.episode_id]


def with_recording(
    workspace: Workspace, rollout: RolloutConfig, robot: Config, origin: Origin
) -> RolloutConfig:
    """Returns a config whose episodes are stored, with `origin` and the robot's settings."""
    origin = replace(
        origin,
        robot=robot.name,
        robot_class=robot.node["_target_"],
        robot_settings=robot.settings,
        simulated=is_simulator(robot),
    )
    recording = functools.partial(_start_recording, workspace.store, origin, not rollout.live)
    return replace(
        rollout,
        robot=functools.partial(build_calibrated, workspace.path, rollout.robot),
        recording=recording,
        label=functools.partial(label, workspace.store),
    )


def label(store: EpisodeStore, episode_id: str, **labels: bool) -> None:
    store.relabel(store.get(episode_id), **labels)


def start_writer(
    store: EpisodeStore, spec: Spec, attempt: Attempt, origin: Origin, patient: bool = False
) -> EpisodeWriter:
    """Begins to store an attempt. A `patient` writer may make the control loop wait for it."""
    task, number = attempt.task, attempt.number
    origin = replace(
        origin, task=task.name, number=number, seed=attempt.seed, held_out=is_held_out(number)
    )
    origin = replace(origin, linger_s=attempt.linger_s, goal=goal_of(task))
    origin = replace(origin, **attempt.origin)
    if origin.version and origin.version_created is None:
        with contextlib.suppress(InputError):  # A back end's version may not be stored here.
            created = VersionStore(store.workspace).get(origin.version).created
            origin = replace(origin, version_created=created)
    return store.writer(spec, Labels(task.name, task.instruction), origin, patient)


def terminal_operator(robot: Robot, clock: Clock) -> Operator | None:
    """Returns an operator who is prompted at the terminal, if the robot is physical."""
    return prompter(robot, clock) if isinstance(robot, Physical) and sys.stdin.isatty() else None


def _warn_of_holds(outcomes: Sequence[Outcome]) -> None:
    steps = sum(outcome.steps for outcome in outcomes)
    for why, count in sum((outcome.holds for outcome in outcomes), Counter[Hold]()).items():
        # Waiting for a person, or for an episode's first chunk, is normal.
        if why != Hold.WAITING_FOR_TEACHER and (why != Hold.NO_FRESH_ACTION or count > steps / 5):
            cause = why.name.lower().replace("_", " ")
            _log.warning("The robot held in %d of %d steps: %s.", count, steps, cause)


def _start_recording(
    store: EpisodeStore, origin: Origin, patient: bool, robot: Robot, attempt: Attempt
) -> EpisodeWriter:
    return start_writer(store, robot.spec, attempt, replace(origin, **provenance(robot)), patient)
