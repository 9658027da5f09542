"""Puts configs, versions and the store together into rigs that can run episodes."""

import contextlib
import functools
import logging
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from robot_cl import config
from robot_cl.config import Part
from robot_cl.control.physical import provenance
from robot_cl.core import (
    Chunk,
    Clock,
    Hold,
    InputError,
    Judge,
    Physical,
    Policy,
    Request,
    Restorable,
    Robot,
    SimClock,
    Spec,
    Task,
)
from robot_cl.core.matching import match_robot
from robot_cl.core.protocols import history_of
from robot_cl.evaluate.operator import Operator, prompter
from robot_cl.evaluate.parallel import Workers, core_count
from robot_cl.evaluate.rollouts import roll_out, roll_out_quietly, start_seed
from robot_cl.evaluate.run import Attempt, Outcome, Rig
from robot_cl.learn.versions import Version, VersionStore
from robot_cl.store import Episode, EpisodeStore, EpisodeWriter, Labels, Origin
from robot_cl.store.episode import is_held_out
from robot_cl.store.files import DamagedError
from robot_cl.workflows._calibrations import build_calibrated
from robot_cl.workflows._left_out import goal_of
from robot_cl.workflows._workspace import Workspace

if TYPE_CHECKING:
    from robot_cl.learn.experts import Experts
    from robot_cl.learn.trainable import TrainablePolicy

_WORKERS_BYTES = 2 * 10**9
"""Of stored weights, which may double as they are loaded."""
_log = logging.getLogger(__name__)


def is_simulator(robot: Part) -> bool:
    """Decided from the class, so that no physical robot is opened just to ask."""
    target = robot.target
    return isinstance(target, type) and issubclass(target, Restorable) and issubclass(target, Judge)


def is_small(policy: object) -> bool:
    """Whether a policy, or its class, answers soonest on the CPU and gains little from threads."""
    return bool(getattr(policy, "is_small", False))


def rig_for(robot: Part, live: bool = False, unattended: bool = False) -> Rig:
    simulator = is_simulator(robot)
    build = functools.partial(_build_robot, robot)
    return Rig(build, live=live or not simulator, simulator=simulator, unattended=unattended)


def check_fits(robot: Part, spec: Spec) -> None:
    """Refuses a simulator that a policy cannot drive, before any long work starts."""
    if is_simulator(robot):
        match_robot(spec, robot(clock=SimClock()).spec)


def policy_maker(
    versions: VersionStore, version: Version, device: str = "auto"
) -> Callable[[], Policy]:
    versions.verify(version.name)  # Reports damage now, not from inside a worker.
    policy = config.registered("policy", version.policy)
    return functools.partial(_loaded, versions.path.parent, version, policy, device)


def load_policy(
    versions: VersionStore, version: Version, policy: Part | None = None
) -> "TrainablePolicy":
    """Leaves any residual or experts out. `policy` is the version's config, if at hand."""
    import safetensors.torch

    from robot_cl.learn.weights import unpacked

    policy = policy or config.registered(version.role, version.policy)
    tensors = {} if version.residual else unpacked(versions.weights(version.name), version.name)[0]
    for path in versions.frozen_files(version.name):
        tensors |= safetensors.torch.load_file(path)
    try:
        if restore := getattr(policy.target, "restore", None):
            loaded: TrainablePolicy = restore(version.spec, tensors, **version.settings)
        else:
            loaded = policy.call(version.spec, **version.settings)
            loaded.load_state_dict(tensors)
    except (RuntimeError, safetensors.SafetensorError) as error:
        raise DamagedError(
            f"The weights of version {version.name} do not fit the settings in its version.json. "
            "Restore it from a backup, or use another version."
        ) from error
    loaded.train(False)
    return loaded


def load_experts(versions: VersionStore, version: Version) -> "Experts":
    from robot_cl.learn.experts import Experts
    from robot_cl.learn.weights import EXPERTS, unpacked

    return Experts(**unpacked(versions.weights(version.name), version.name)[1][EXPERTS])


def check_continues(parent: Version | None, method: Part) -> None:
    """One set of weights cannot go on from several."""
    settings = method.node
    if (
        parent
        and parent.experts
        and not (settings.get("structure") or settings.get("from_scratch"))
    ):
        raise InputError(
            f"{parent.name} chooses between experts, and method={method.name} has none. Go on "
            f"with `learn method={parent.method}`, or start again with `learn method=multitask`."
        )


def with_time_for(task: Task, *versions: Version) -> Task:
    """Lengthens a time limit that any version's own demonstrations could hardly have met."""
    usual_s = max(each.config.get("demonstration_s", {}).get(task.name, 0) for each in versions)
    if not task.simulated or 2 * usual_s <= task.time_limit_s:
        return task
    return replace(task, time_limit_s=2 * usual_s)


def rollout_workers(store: VersionStore, versions: Sequence[Version], workers: int | None) -> int:
    """Each worker loads its own copy of every version, so large ones get few by default."""
    size = sum(store.size(version.name) for version in versions)
    return core_count(workers or min(core_count(workers), max(_WORKERS_BYTES // size, 1)))


def record_episodes(
    workspace: Workspace,
    rig: Rig,
    robot: Part,
    task: Task,
    origin: Origin,
    count: int,
    seed: int,
    workers: Workers,
) -> list[Episode]:
    """Runs and stores episodes, from start states that follow on from those already stored."""
    if is_simulator(robot):
        robot(clock=SimClock())  # Refuses bad settings or a missing GL before anything is written.
    seated = rig.operator is not None
    rig = recorded(workspace, replace(rig, operator=rig.operator or at_the_terminal), robot, origin)
    with workspace.store.numbers(origin.kind, task.name, count) as numbers:
        attempts = [Attempt(task, start_seed(origin.kind, task.name, seed, n), n) for n in numbers]
        if seated:  # A progress bar would draw over what the controls show.
            [outcomes] = roll_out_quietly([(rig, attempts)], workers, lambda count: None)
        else:
            [outcomes] = roll_out([(rig, attempts)], f"Recording {task.name}", workers)
    return stored_episodes(workspace, outcomes)


def stored_episodes(workspace: Workspace, outcomes: Sequence[Outcome]) -> list[Episode]:
    _warn_of_holds(outcomes)
    return [workspace.store.get(outcome.episode_id) for outcome in outcomes if outcome.episode_id]


def recorded(workspace: Workspace, rig: Rig, robot: Part, origin: Origin) -> Rig:
    """Returns the rig with its episodes going into the store."""
    origin = replace(
        origin,
        robot=robot.name,
        robot_class=robot.node["_target_"],
        robot_settings=robot.settings,
        simulated=is_simulator(robot),
    )
    recording = functools.partial(_start_recording, workspace.store, origin, not rig.live)
    return replace(
        rig,
        robot=functools.partial(build_calibrated, workspace.path, rig.robot),
        recording=recording,
        label=functools.partial(label, workspace.store),
    )


def label(store: EpisodeStore, episode_id: str, **labels: bool) -> None:
    store.relabel(store.get(episode_id), **labels)


def start_writer(
    store: EpisodeStore, spec: Spec, attempt: Attempt, origin: Origin, patient: bool = False
) -> EpisodeWriter:
    task, number = attempt.task, attempt.number
    origin = replace(
        origin, task=task.name, number=number, seed=attempt.seed, held_out=is_held_out(number)
    )
    origin = replace(origin, linger_s=attempt.linger_s, goal=goal_of(task))
    origin = replace(origin, **attempt.origin)
    if origin.version and origin.version_created is None:
        with contextlib.suppress(InputError):  # It is an exported model's, and is not here.
            created = VersionStore(store.workspace).get(origin.version).created
            origin = replace(origin, version_created=created)
    return store.writer(spec, Labels(task.name, task.instruction), origin, patient)


def at_the_terminal(robot: Robot, clock: Clock) -> Operator | None:
    return prompter(robot, clock) if isinstance(robot, Physical) and sys.stdin.isatty() else None


def _warn_of_holds(outcomes: Sequence[Outcome]) -> None:
    steps = sum(outcome.steps for outcome in outcomes)
    for why, count in sum((outcome.holds for outcome in outcomes), Counter[Hold]()).items():
        # Waiting for a person, or for an episode's first chunk, is normal.
        if why != Hold.WAITING_FOR_TEACHER and (why != Hold.NO_FRESH_ACTION or count > steps / 5):
            cause = why.name.lower().replace("_", " ")
            _log.warning("The robot held in %d of %d steps: %s.", count, steps, cause)


class Stamped:
    """A stored version as a policy, which puts its name on each chunk."""

    def __init__(self, workspace: Path, version: Version, policy: Part, device: str) -> None:
        self.spec = version.spec
        self._name = version.name
        versions = VersionStore(workspace)
        loaded = load_policy(versions, version, policy)
        self._policy: Policy = loaded
        self.history, self.sees_past_images = history_of(loaded)
        self.commanded_joints = getattr(loaded, "commanded_joints", None)
        if not is_small(loaded):
            from robot_cl.learn.hardware import choose_device

            loaded.to(choose_device(device))
        if version.experts:
            from robot_cl.learn.experts import Routed

            self._policy = Routed(loaded, load_experts(versions, version))
        if version.residual:
            from robot_cl.learn.residual import Corrected, Residual

            residual = Residual.restore(versions.weights(version.name))
            self._policy = Corrected(loaded, residual, version.residual["instructions"])

    def infer(self, requests: Sequence[Request]) -> list[Chunk]:
        return [replace(chunk, version=self._name) for chunk in self._policy.infer(requests)]


_recent: dict[tuple[Path, str, str, str], Stamped] = {}


def _loaded(workspace: Path, version: Version, policy: Part, device: str) -> Stamped:
    """Keeps the three last used, as the gate alternates the candidate, the current and a best."""
    key = workspace, version.name, version.created, device
    if key in _recent:
        _recent[key] = _recent.pop(key)
    else:
        if len(_recent) == 3:
            del _recent[next(iter(_recent))]
        _recent[key] = Stamped(workspace, version, policy, device)
    return _recent[key]


def _build_robot(robot: Part, clock: Clock) -> Robot:
    built: Robot = robot(clock=clock)
    return built


def _start_recording(
    store: EpisodeStore, origin: Origin, patient: bool, robot: Robot, attempt: Attempt
) -> EpisodeWriter:
    return start_writer(store, robot.spec, attempt, replace(origin, **provenance(robot)), patient)
